#!/usr/bin/env python3
"""SAC on Gymnasium's own lander: its speed beside Stable-Baselines3, and a native policy's return on it.

Run it with a Python that has tachy and requirements.txt installed.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import tachy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from timing import BENCH, output_of, print_table, spread
from workloads import LANDER, WORKLOADS

NAME = "sac-lander"


def time_tachy(steps: int) -> float:
    options: dict[str, Any] = WORKLOADS[NAME].options
    start = time.perf_counter()
    tachy.SAC(gymnasium.make(LANDER), device="cpu", **options).learn(steps)
    return (time.perf_counter() - start) / (steps - WORKLOADS[NAME].idle_steps)


def time_peer() -> float:
    command = (sys.executable, BENCH / "peer_sb3.py", NAME, WORKLOADS[NAME].peer_steps)
    return min(float(output_of(*command, threads)) for threads in (1, 2))


def compare_speed(rounds: int, steps: int) -> None:
    times = [(time_tachy(steps), time_peer()) for _ in range(rounds)]
    cells = {
        "tachy, µs per step": spread([ours * 1e6 for ours, _ in times], 0),
        "Stable-Baselines3, µs per step": spread([peer * 1e6 for _, peer in times], 0),
        "times as fast": spread([peer / ours for ours, peer in times], 1),
    }
    print_table({NAME: cells})


def compare_returns(episodes: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        agent: Any = tachy.SAC(LANDER, eval_episodes=episodes, out=Path(folder), device="cpu").learn()
    theirs, _ = evaluate_policy(agent, make_vec_env(LANDER, seed=0), episodes)
    native = agent.evaluation["return_mean"]
    print(f"\nreturn over {episodes} episodes: {native:.1f} native, {theirs:.1f} on Gymnasium's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="timing rounds; 0 skips the timing")
    parser.add_argument("--steps", type=int, default=100_000, help="steps that tachy trains in each round")
    parser.add_argument("--episodes", type=int, default=200, help="evaluation episodes; 0 skips them")
    args = parser.parse_args()
    if args.rounds > 0:
        compare_speed(args.rounds, args.steps)
    if args.episodes > 0:
        compare_returns(args.episodes)


if __name__ == "__main__":
    main()
