#!/usr/bin/env python3
"""Times PPO and DQN with the Nature CNN beside Stable-Baselines3. Both step Pong in Python.

Run it with a Python that has tachy and requirements.txt installed.
"""

import argparse
import sys
import time
from typing import Any

import gymnasium
import tachy
from timing import PINNED_OPENMP, Results, output_of, positive, print_table, repeat

GAME = "PongNoFrameskip-v4"
# The environments, the steps that are timed, and the options that differ from Stable-Baselines3's defaults.
WORKLOADS: dict[str, tuple[int, int, dict[str, Any]]] = {
    "ppo-pixels": (8, 1024, {"n_steps": 128, "batch_size": 256, "n_epochs": 4}),
    "dqn-pixels": (1, 500, {"buffer_size": 10_000, "learning_starts": 100}),
}


def make() -> gymnasium.Env[Any, Any]:
    return tachy.make_env(GAME)


def time_tachy(name: str, threads: int) -> float:
    """Seconds per step. Loading the games is off the clock, and compiling the update is on it."""
    n_envs, steps, options = WORKLOADS[name]
    kind = tachy.PPO if name == "ppo-pixels" else tachy.DQN
    agent = kind(make, n_envs=n_envs, net_arch=[], eval_episodes=0, device="cpu", threads=threads, **options)
    agent.learn(options.get("learning_starts", n_envs))
    start = time.perf_counter()
    agent.learn(2 * steps)
    return (time.perf_counter() - start) / (2 * steps)


def time_peer(name: str, threads: int, layout: str) -> float:
    """Seconds per step, after a few steps and an update of a smaller agent have warmed PyTorch up."""
    import torch
    from stable_baselines3 import DQN, PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    torch.set_num_threads(threads)
    n_envs, steps, options = WORKLOADS[name]
    kind: Any = PPO if name == "ppo-pixels" else DQN
    env = DummyVecEnv([make] * n_envs)
    warm_up = {"n_steps": 32, "n_epochs": 1} if kind is PPO else {}
    for changes in (warm_up, {}):
        agent = kind("CnnPolicy", env, device="cpu", **options | changes)
        agent.policy.to(memory_format=getattr(torch, layout))
        agent.learn(1 if changes else options.get("learning_starts", 0))
    start = time.perf_counter()
    agent.learn(steps, reset_num_timesteps=False)
    return (time.perf_counter() - start) / steps


def speed_round(name: str, threads: int) -> Results:
    command = (sys.executable, __file__, name, "--threads", threads, "--only")
    ours = float(output_of(*command, "tachy"))
    peer = min(
        float(output_of(*PINNED_OPENMP, *command, each)) for each in ("contiguous_format", "channels_last")
    )
    return {
        "tachy, µs per step": (ours * 1e6, 0),
        "Stable-Baselines3, µs per step": (peer * 1e6, 0),
        "times as fast": (peer / ours, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument(
        "--only",
        choices=["tachy", "contiguous_format", "channels_last"],
        help="print the seconds per step of tachy, or of Stable-Baselines3 in one of PyTorch's layouts",
    )
    args = parser.parse_args()
    if args.only == "tachy":
        print(time_tachy(args.workload, args.threads))
    elif args.only:
        print(time_peer(args.workload, args.threads, args.only))
    else:
        print_table({args.workload: repeat(args.rounds, speed_round, args.workload, args.threads)})


if __name__ == "__main__":
    main()
