"""The cross-entropy method (Szita and Lorincz, 2006), which is neither on-policy nor off-policy.

It tries weights from a Gaussian for one episode each, and fits the Gaussian to the best of them.

    tachy rl train --algo cross_entropy_method:CrossEntropy --env CartPole-v1 --steps 30000
"""

import tachy
from tachy import Tensor, rl


class CrossEntropy(rl.Agent):
    class Options:
        population = rl.Option(20, "Episodes in each generation", low=2)
        elite = rl.Option(4, "The best episodes, whose weights are kept", low=2)
        extra_noise = rl.Option(0.05, "Added to the standard deviations, so that they do not collapse", low=0)
        net_arch: tuple[int, ...] = ()

    metric_names = ("elite_return",)

    def setup(self) -> None:
        if self.options.n_envs != 1:
            raise tachy.InputError("CrossEntropy takes one environment")
        network = self.new_actor(None, self.spec_for(rl.StochasticPolicy.outputs_for(self.action_space)))
        self.policy = rl.StochasticPolicy(
            network, self.action_space, 0, self.options.seed, self.obs_normalizer
        )
        # A generation's candidates, a row each, and what they have earned. Checkpoints hold both.
        count = self.options.population
        self.candidates = [
            self.add_tensor(f"candidates.{i}", "auxiliary", self.rng.normal([count, *weight.shape]))
            for i, weight in enumerate(network.parameters())
        ]
        self.returns = self.add_tensor("candidate_returns", "loop", tachy.zeros([count]))
        self.turn = self.add_tensor("turn", "loop", tachy.zeros([], tachy.int64))
        self.trial = self.new_target("trial", None, network)
        self.trial_policy = rl.StochasticPolicy(self.trial, self.action_space)
        self.act = tachy.compile(lambda obs: self.trial_policy.act(obs, greedy=True))
        self.start_episode(0)

    def start_episode(self, turn: int) -> None:
        self.turn.assign(turn)
        for weight, candidates in zip(self.trial.parameters(), self.candidates, strict=True):
            weight.assign(candidates[turn])

    def step(self) -> None:
        self.step_envs(self.act(self.observations()))
        outcome, turn = self.outcomes()[0], int(self.turn)
        self.returns[turn] += outcome.reward
        if outcome.terminated or outcome.truncated:
            if turn + 1 == self.options.population:
                self.note_update([self.next_generation()])
            self.start_episode((turn + 1) % self.options.population)

    def next_generation(self) -> Tensor:
        best_returns, best = tachy.topk(self.returns, self.options.elite, 0)
        for weight, candidates in zip(self.policy.body.parameters(), self.candidates, strict=True):
            mean, spread = candidates[best].mean(0), candidates[best].stddev(0) + self.options.extra_noise
            weight.assign(mean)
            candidates.assign(mean + spread * self.rng.normal(candidates.shape))
        self.returns.assign(0)
        return best_returns.mean()


if __name__ == "__main__":
    agent = CrossEntropy("CartPole-v1", eval_episodes=10, threads=1).learn(20_000)
    print(f"return: {agent.evaluation['return_mean']:.1f}")
