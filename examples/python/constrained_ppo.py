"""PPO-Lagrangian (Ray, Achiam and Amodei, 2019): PPO that keeps a cost under a limit.

The cost here is the pendulum's squared torque. It is due at once, so it needs no critic of its own.

    python constrained_ppo.py --cost-limit 0.5
"""

import argparse
from typing import Any

import gymnasium
import numpy as np
import tachy
from numpy.typing import NDArray
from tachy import Tensor, nn, rl


class TorqueCost(gymnasium.Wrapper[Any, Any, Any, Any]):
    def step(self, action: NDArray[np.float32]) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, info | {"cost": float(np.square(action).sum())}


class ConstrainedPPO(rl.OnPolicyAgent):
    class Options:
        cost_limit = rl.Option(1.0, "Limit on the mean cost of a step", low=0)
        multiplier_rate = rl.Option(0.1, "Learning rate of the Lagrange multiplier", low=0)
        clip_range = rl.Option(0.2, "Clipping range of the probability ratio", low=0)
        n_epochs = rl.Option(10, "Epochs on each rollout", low=1)
        batch_size = rl.Option(256, "Steps in each minibatch", low=1)
        n_steps, gamma, learning_rate = 1024, 0.9, 1e-3

    metric_names = ("policy_loss", "value_loss", "cost", "multiplier")

    def setup(self) -> None:
        self.add_column("cost")  # from info["cost"]
        self.multiplier = self.add_tensor("multiplier", "auxiliary", tachy.zeros([]))
        self.adam = self.new_adam("adam", self.parameters(), self.options.learning_rate)
        self.compiled_step = rl.RolloutFunction(self.gradient_step)

    def update(self, rollout: rl.Rollout) -> None:
        excess = rollout.columns["cost"].mean() - self.options.cost_limit
        self.multiplier.assign(tachy.relu(self.multiplier + self.options.multiplier_rate * excess))
        for _ in range(self.options.n_epochs):
            for batch in self.minibatches(rollout, self.options.batch_size):
                self.note_update(self.compiled_step(batch))

    def gradient_step(self, batch: rl.Rollout) -> Tensor:
        actions, value = self.distribution_and_value(batch.obs)
        cost = batch.columns["cost"]
        advantage = rl.standardized(batch.advantage) - self.multiplier * rl.standardized(cost)
        advantage = advantage / (1 + self.multiplier)
        ratio = tachy.exp(actions.log_prob(batch.action) - batch.log_prob)
        clipped = ratio.clamp(1 - self.options.clip_range, 1 + self.options.clip_range)
        policy_loss = -tachy.minimum(ratio * advantage, clipped * advantage).mean()
        value_loss = nn.mse_loss(value, batch.returns)
        self.optimizer_step(self.adam, policy_loss + 0.5 * value_loss, self.options.learning_rate, 0.5)
        return tachy.stack([policy_loss, value_loss, cost.mean(), self.multiplier])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cost-limit", type=float, default=0.5)
    parser.add_argument("--steps", type=int, default=100_000)
    args = parser.parse_args()
    env = TorqueCost(gymnasium.make("Pendulum-v1"))
    agent = ConstrainedPPO(env, cost_limit=args.cost_limit, threads=1, log_every=1024).learn(args.steps)
    for name in ("ep_rew_mean", "multiplier", "cost"):
        print(f"{name}: {agent.metrics[name]:.3f}")


if __name__ == "__main__":
    main()
