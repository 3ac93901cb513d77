#!/usr/bin/env python3
"""Trains sac-lander for millions of steps, and prints its step time and memory over each tenth of them."""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import parser_with_build, train_command
from workloads import WORKLOADS

PARTS = 10


def resident_megabytes(process: subprocess.Popen[bytes]) -> float:
    """The process's resident memory, or 0 once it has exited."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith("VmRSS"))


def main() -> None:
    parser = parser_with_build(__doc__)
    parser.add_argument("--steps", type=int, default=5_000_000)
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()
    options = WORKLOADS["sac-lander"].tachy_options | {"steps": args.steps, "threads": args.threads}
    memory: list[tuple[float, float]] = []
    with tempfile.TemporaryDirectory() as folder:
        options |= {"log_every": max(args.steps // PARTS, 1), "out": folder}
        start = time.monotonic()
        process = subprocess.Popen(train_command(args.build, "rl", options))
        while process.poll() is None:
            memory.append((time.monotonic() - start, resident_megabytes(process)))
            time.sleep(0.25)
        if process.returncode != 0:
            sys.exit(process.returncode)
        rows = list(csv.DictReader(Path(folder, "metrics.csv").read_text().splitlines()))

    print("| steps | µs per step | peak resident MB | episode return |\n| --- | --- | --- | --- |")
    first, began = 0, 0.0
    for row in rows:
        step, seconds = int(row["step"]), float(row["train_seconds"])
        most = max((megabytes for at, megabytes in memory if began <= at <= seconds), default=0)
        micros = 1e6 * (seconds - began) / (step - first)
        print(f"| {step:,} | {micros:.1f} | {most:.1f} | {row['episode_return']} |")
        first, began = step, seconds


if __name__ == "__main__":
    main()
