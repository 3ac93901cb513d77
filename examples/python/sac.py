"""Soft Actor-Critic (Haarnoja et al., 2018) in one file, for a Gymnasium task with continuous actions."""

import argparse
import time
from typing import Any

import gymnasium as gym
import numpy as np
import tachy
from tachy import Rng, Tensor, nn


class Actor(nn.Module):
    """A squashed Gaussian policy, with actions in [-1, 1]."""

    def __init__(self, obs_size: int, action_size: int, hidden: list[int], rng: Rng) -> None:
        super().__init__()
        self.body = nn.Mlp([obs_size, *hidden, 2 * action_size], "relu", rng)
        self.action_size = action_size

    def forward(self, obs: Tensor, rng: Rng) -> tuple[Tensor, Tensor]:
        mean, log_std = self.body(obs).split([self.action_size, self.action_size], axis=-1)
        sample = nn.SquashedNormal(nn.Normal.with_log_stddev(mean, log_std.clamp(-20, 2))).sample(rng)
        return sample.value, sample.log_prob.sum(axis=-1)


class Critics(nn.Module):
    def __init__(self, obs_size: int, action_size: int, hidden: list[int], rng: Rng) -> None:
        super().__init__()
        self.first = nn.Mlp([obs_size + action_size, *hidden, 1], "relu", rng)
        self.second = nn.Mlp([obs_size + action_size, *hidden, 1], "relu", rng)

    def forward(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        x = tachy.concatenate([obs, action], axis=-1)
        return self.first(x)[:, 0], self.second(x)[:, 0]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Pendulum-v1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--learning-starts", type=int, default=100)
    parser.add_argument("--buffer-size", type=int, default=1_000_000)
    parser.add_argument("--batch-size", type=int, default=100)
    parser.add_argument("--hidden", type=int, nargs="+", default=[64, 64])
    parser.add_argument("--learning-rate", type=float, default=3e-4)
    parser.add_argument("--gamma", type=float, default=0.99)
    parser.add_argument("--tau", type=float, default=0.005)
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    env: Any = gym.make(args.env)
    obs_size, action_size = env.observation_space.shape[0], env.action_space.shape[0]
    low, high = env.action_space.low, env.action_space.high

    rng = Rng(args.seed)
    actor = Actor(obs_size, action_size, args.hidden, rng)
    critics = Critics(obs_size, action_size, args.hidden, rng)
    targets = Critics(obs_size, action_size, args.hidden, rng)
    targets.load_state(critics.state())
    log_alpha = tachy.zeros([])
    actor_adam = nn.Adam(actor.parameters(), learning_rate=args.learning_rate)
    critic_adam = nn.Adam(critics.parameters(), learning_rate=args.learning_rate)
    alpha_adam = nn.Adam([log_alpha], learning_rate=args.learning_rate)
    shapes = [(obs_size,), (action_size,), (), (obs_size,), ()]
    buffer = [tachy.zeros([args.buffer_size, *shape]) for shape in shapes]

    @tachy.compile
    def act(obs: Tensor) -> Tensor:
        return actor(obs, rng)[0]

    @tachy.compile
    def update(filled: Tensor) -> None:
        rows = rng.integers([args.batch_size], filled)
        obs, action, reward, next_obs, terminated = (column[rows] for column in buffer)
        alpha = log_alpha.exp().detach()
        with tachy.no_grad():
            next_action, next_log_prob = actor(next_obs, rng)
            next_value = tachy.minimum(*targets(next_obs, next_action)) - alpha * next_log_prob
            target = reward + args.gamma * (1 - terminated) * next_value
        first, second = critics(obs, action)
        critic_adam.minimize(0.5 * (nn.mse_loss(first, target) + nn.mse_loss(second, target)))
        nn.polyak_update(targets.parameters(), critics.parameters(), args.tau)

        new_action, log_prob = actor(obs, rng)
        actor_adam.minimize((alpha * log_prob - tachy.minimum(*critics(obs, new_action))).mean())
        alpha_adam.minimize(-log_alpha * (log_prob.mean() - action_size).detach())

    start, episode_return, returns = time.perf_counter(), 0.0, []
    obs, _ = env.reset(seed=args.seed)
    for step in range(args.steps):
        is_learning = step >= args.learning_starts
        action = (act(obs) if is_learning else rng.uniform([action_size], -1, 1)).numpy()
        next_obs, reward, terminated, truncated, _ = env.step(low + (action + 1) / 2 * (high - low))
        for column, value in zip(buffer, (obs, action, reward, next_obs, terminated), strict=True):
            column[step % args.buffer_size] = value
        obs, episode_return = next_obs, episode_return + reward
        if terminated or truncated:
            returns.append(episode_return)
            if len(returns) % 10 == 0:
                print(f"step {step + 1}: mean return of the last 10 episodes {np.mean(returns[-10:]):.1f}")
            (obs, _), episode_return = env.reset(), 0.0
        if is_learning:
            update(np.int64(min(step + 1, args.buffer_size)))
    print(f"{args.steps} steps in {time.perf_counter() - start:.3f} s")


if __name__ == "__main__":
    main()
