#!/usr/bin/env python3
"""Times WRN-16-4 on one rank and on several, and one seed of SAC against several in parallel."""

import argparse
import json
import tempfile
import time
from pathlib import Path

from compare_wrn import write_cifar
from timing import BENCH, output_of, print_table, spread

STEPS = 15


def step_seconds(tachy: Path, data: str, ranks: int, *flags: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        options = ["--data", data, "--max-steps", STEPS, "--eval-split", "none", "--threads", 1, *flags]
        output_of("mpirun", "-np", ranks, tachy, "vision", "train", "--device", "cpu", "--out", out, *options)
        return float(json.loads(Path(out, "summary.json").read_text())["seconds"]["train"]) / STEPS


def wall_seconds(tachy: Path, *flags: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        output_of(tachy, "rl", "train", "--env", "Pendulum-v1", "--out", out, *flags)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2, help="number of ranks, and of parallel seeds")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build" / "release")
    args = parser.parse_args()
    if min(args.count, args.rounds) < 1:
        parser.error("--count and --rounds must be at least 1")
    tachy, count = args.build / "tachy", args.count

    alone, spread_out, synced, one_seed, all_seeds = [], [], [], [], []
    with tempfile.TemporaryDirectory() as data:
        write_cifar(Path(data))
        for _ in range(args.rounds):
            alone.append(1e3 * step_seconds(tachy, data, 1))
            spread_out.append(1e3 * step_seconds(tachy, data, count))
            synced.append(1e3 * step_seconds(tachy, data, count, "--sync-batch-norm"))
            one_seed.append(wall_seconds(tachy))
            all_seeds.append(wall_seconds(tachy, "--seeds", f"0-{count - 1}"))

    def ratios(above: list[float], below: list[float]) -> str:
        return spread([a / b for a, b in zip(above, below, strict=True)], 2)

    rows = {
        "WRN-16-4 on one rank, ms per step": spread(alone, 0),
        f"on {count} ranks": spread(spread_out, 0),
        "times as fast": ratios(alone, spread_out),
        f"on {count} ranks with --sync-batch-norm": spread(synced, 0),
        "times as fast as one rank": ratios(alone, synced),
        "one seed of SAC on Pendulum, s": spread(one_seed, 2),
        f"{count} seeds": spread(all_seeds, 2),
        "times as long": ratios(all_seeds, one_seed),
    }
    print_table({f"median (least to most) of {args.rounds} rounds": rows})


if __name__ == "__main__":
    main()
