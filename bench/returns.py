#!/usr/bin/env python3
"""Trains a preset on several seeds, one run at a time, and prints the returns and times."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algo", default="sac")
    parser.add_argument("--env", default="LunarLanderContinuous-v3")
    parser.add_argument("--seeds", type=int, default=10, help="how many, from 0")
    parser.add_argument(
        "--build", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "release"
    )
    args = parser.parse_args()

    returns, seconds = [], []
    for seed in range(args.seeds):
        with tempfile.TemporaryDirectory() as folder:
            options = {"algo": args.algo, "env": args.env, "seed": seed, "eval-episodes": 100, "out": folder}
            flags = [f"--{name}={value}" for name, value in options.items()]
            subprocess.run([args.build / "tachy", "rl", "train", "--quiet", *flags], check=True)
            summary = json.loads(Path(folder, "summary.json").read_text())
        returns.append(summary["eval"]["return_mean"])
        seconds.append(summary["seconds"]["total"])
        print(
            f"seed {seed}: return {returns[-1]:.1f}, {summary['steps']} steps, {seconds[-1]:.1f} s",
            flush=True,
        )
    print(f"median: return {statistics.median(returns):.1f}, {statistics.median(seconds):.1f} s")


if __name__ == "__main__":
    main()
