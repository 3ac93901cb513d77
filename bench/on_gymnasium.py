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
from timing import BENCH, Results, output_of, print_table, repeat
from workloads import LANDER, WORKLOADS

NAME = "sac-lander"


def speed_round(steps: int) -> Results:
    workload = WORKLOADS[NAME]
    options: dict[str, Any] = workload.options
    start = time.perf_counter()
    tachy.SAC(gymnasium.make(LANDER), device="cpu", **options).learn(steps)
    ours = (time.perf_counter() - start) / (steps - workload.idle_steps)
    command = (sys.executable, BENCH / "peer_sb3.py", NAME, workload.peer_steps)
    peer = min(float(output_of(*command, threads)) for threads in (1, 2))
    return {
        "tachy, µs per step": (ours * 1e6, 0),
        "Stable-Baselines3, µs per step": (peer * 1e6, 0),
        "times as fast": (peer / ours, 1),
    }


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
        print_table({NAME: repeat(args.rounds, speed_round, args.steps)})
    if args.episodes > 0:
        compare_returns(args.episodes)


if __name__ == "__main__":
    main()
