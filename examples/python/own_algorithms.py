"""SAC, PPO and the Nature CNN, written on tachy's loops. They give the built-in ones' weights, bit for bit.

Copy one to start an algorithm of your own.

    tachy rl train --algo own_algorithms:SAC --env Pendulum-v1 --steps 20000 --net-arch 64,64
"""

from typing import Any

import tachy
from gymnasium.spaces import Box
from tachy import Rng, Tensor, nn, rl


class SAC(rl.OffPolicyAgent):
    class Options:
        n_critics = rl.Option(2, "Number of critics", low=1)

    metric_names = ("critic_loss", "actor_loss", "ent_coef")

    def setup(self) -> None:
        size, rate = self.action_space.size, self.options.learning_rate
        network = self.new_actor(None, self.spec_for(2 * size))
        self.policy = rl.SquashedGaussianPolicy(
            network, self.action_space, self.options.seed, self.obs_normalizer
        )
        self.critics = self.new_critics("critics", None, self.spec_for(1, size), self.options.n_critics)
        self.targets = self.new_targets("targets", None, self.critics)
        self.log_alpha = self.add_tensor(
            "log_ent_coef", "auxiliary", tachy.zeros([], device=self.options.device)
        )
        self.actor_adam = self.new_adam("actor_adam", self.policy.parameters(), rate)
        self.critic_adam = self.new_adam("critic_adam", self.critics.parameters(), rate)
        self.alpha_adam = self.new_adam("ent_coef_adam", [self.log_alpha], rate)

    def sample(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        action, log_prob = self.policy.distribution(obs).sample(self.rng)
        return action, log_prob.sum(-1)

    def explore(self, obs: Tensor) -> Tensor:
        return self.sample(obs)[0]

    def update(self, batch: rl.Transitions) -> list[Tensor]:
        options, alpha = self.options, self.log_alpha.exp().detach()

        next_action, next_log_prob = self.sample(batch.next_obs)
        next_value = rl.minimum_of(self.targets(batch.next_obs, next_action)) - alpha * next_log_prob
        target = (batch.reward + options.gamma * (1 - batch.terminated) * next_value).detach()
        critic_loss = 0.5 * self.td_loss(batch, self.critics(batch.obs, batch.action), target)
        self.optimizer_step(self.critic_adam, critic_loss, options.learning_rate)
        self.targets.polyak_update(self.critics, options.tau)

        action, log_prob = self.sample(batch.obs)
        actor_loss = (alpha * log_prob - rl.minimum_of(self.critics(batch.obs, action))).mean()
        self.optimizer_step(self.actor_adam, actor_loss, options.learning_rate)

        excess = (log_prob.mean() - self.action_space.size).detach()
        self.optimizer_step(self.alpha_adam, -self.log_alpha * excess, options.learning_rate)
        return [critic_loss, actor_loss, alpha]


class PPO(rl.OnPolicyAgent):
    class Options:
        batch_size = rl.Option(64, "Steps in each minibatch", low=1)
        n_epochs = rl.Option(10, "Epochs on each rollout", low=1)
        clip_range = rl.Option(0.2, "Clipping range of the probability ratio", low=0)
        ent_coef = rl.Option(0.0, "Coefficient of the entropy bonus", low=0)

    metric_names = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction")

    def setup(self) -> None:
        self.adam = self.new_adam("adam", self.parameters(), self.options.learning_rate, epsilon=1e-5)
        self.compiled_improve = rl.RolloutFunction(self.improve)

    def update(self, rollout: rl.Rollout) -> None:
        for _ in range(self.options.n_epochs):
            for batch in self.minibatches(rollout, self.options.batch_size):
                self.note_update(self.compiled_improve(batch))

    def improve(self, batch: rl.Rollout) -> Tensor:
        options = self.options
        actions, value = self.distribution_and_value(batch.obs)
        log_ratio = actions.log_prob(batch.action) - batch.log_prob
        ratio, clip = log_ratio.exp(), self.scheduled(options.clip_range, "constant")
        advantage = rl.standardized(batch.advantage) if options.normalize_advantage else batch.advantage
        policy_loss = -tachy.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()
        value_loss, entropy = nn.mse_loss(value, batch.returns), actions.entropy().mean()
        loss = policy_loss + 0.5 * value_loss - options.ent_coef * entropy
        divergence, clipped = (log_ratio.expm1() - log_ratio).mean(), (abs(ratio - 1) > clip).mean()
        metrics = tachy.stack([policy_loss, value_loss, entropy, divergence, clipped])
        self.optimizer_step(self.adam, loss, options.learning_rate, max_norm=0.5)
        return metrics


class NatureCnn(nn.Module):
    """An encoder for images with their channels first (Mnih et al., 2015)."""

    def __init__(self, space: Box, rng: Rng) -> None:
        super().__init__()
        start: dict[str, Any] = {"init": "orthogonal", "gain": 2**0.5}
        self.convs = [
            nn.Conv2d(space.shape[0], 32, 8, rng, stride=4, **start),
            nn.Conv2d(32, 64, 4, rng, stride=2, **start),
            nn.Conv2d(64, 64, 3, rng, **start),
        ]
        example = tachy.zeros([1, *space.shape], device=rng.state().device)
        self.linear = nn.Linear(self.convolve(example).shape[1], 512, rng, **start)

    def convolve(self, images: Tensor) -> Tensor:
        for conv in self.convs:
            images = conv(images).relu()
        return images.flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        return self.linear(self.convolve(images)).relu()
