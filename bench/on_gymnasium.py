#!/usr/bin/env python3
"""Speed beside Stable-Baselines3 on Gymnasium's own environments, and a native policy's return on its lander.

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


def speed_round(name: str, steps: int | None) -> Results:
    workload = WORKLOADS[name]
    steps = steps or min(workload.timed_steps, 100_000)
    algorithm = getattr(tachy, workload.algo.upper())
    start = time.perf_counter()
    algorithm(lambda: gymnasium.make(workload.env), device="cpu", **workload.options).learn(steps)
    ours = (time.perf_counter() - start) / (steps - workload.idle_steps)
    command = (sys.executable, BENCH / "peer_sb3.py", name, workload.peer_steps)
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
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=[NAME])
    parser.add_argument("--steps", type=int, help="steps that tachy trains in each round, if not the usual")
    parser.add_argument("--episodes", type=int, default=200, help="evaluation episodes; 0 skips them")
    args = parser.parse_args()
    if args.rounds > 0:
        print_table({name: repeat(args.rounds, speed_round, name, args.steps) for name in args.workloads})
    if args.episodes > 0 and NAME in args.workloads:
        compare_returns(args.episodes)


if __name__ == "__main__":
    main()
