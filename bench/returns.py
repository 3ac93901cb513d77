#!/usr/bin/env python3
"""Trains presets on several seeds, and prints a table of their returns and times."""

import argparse
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from timing import BENCH, output_of, run_tachy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algo", help="only this algorithm (default: all)")
    parser.add_argument("--env", help="only this environment (default: all)")
    parser.add_argument("--seeds", type=int, default=5, help="number of seeds, counted from 0")
    parser.add_argument("--jobs", type=int, default=1, help="number of parallel runs, each on one thread")
    parser.add_argument(
        "--build",
        type=Path,
        default=BENCH.parent / "build" / "release",
        help="folder of the tachy command; for MuJoCo, the bin/ of a venv that has the Python package",
    )
    args = parser.parse_args()
    info = json.loads(output_of(args.build / "tachy", "info", "--json"))
    presets = [p for p in info["presets"] if info["python"]["built"] or p["env"] in info["environments"]]
    tasks = [
        (p["algo"], p["env"])
        for p in presets
        if args.algo in (None, p["algo"]) and args.env in (None, p["env"])
    ]
    if not tasks or min(args.seeds, args.jobs) < 1:
        parser.error("there is no such preset (see `tachy info`), or --seeds or --jobs is below 1")

    def train(job: tuple[str, str, int]) -> dict[str, Any]:
        options = {
            "algo": job[0],
            "env": job[1],
            "seed": job[2],
            "eval-episodes": 100,
            "threads": 1,
            "device": "cpu",
        }
        return dict(run_tachy(args.build, "rl", options)[0])

    print(
        "| task | algorithm | steps | median return | least to most | seconds a run |\n" + "| --- " * 6 + "|"
    )
    with ThreadPoolExecutor(args.jobs) as pool:
        summaries = pool.map(train, [(*task, seed) for task in tasks for seed in range(args.seeds)])
        for algo, env in tasks:
            runs = [next(summaries) for _ in range(args.seeds)]
            returns = [run["eval"]["return_mean"] for run in runs]
            seconds = statistics.median(run["seconds"]["total"] for run in runs)
            spread = f"{statistics.median(returns):.1f} | {min(returns):.1f} to {max(returns):.1f}"
            print(f"| {env} | {algo.upper()} | {runs[0]['steps']:,} | {spread} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
