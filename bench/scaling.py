#!/usr/bin/env python3
"""Times WRN-16-4 on one rank and on several, and one seed of SAC against several in parallel."""

import tempfile
import time
from pathlib import Path

from compare_wrn import time_step
from timing import Results, output_of, parser_with_build, positive, print_table, repeat, train_command

STEPS = 15


def wall_seconds(build: Path, *flags: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        output_of(*train_command(build, "rl", {"env": "Pendulum-v1", "out": out}), *flags)
        return time.perf_counter() - start


def run_round(build: Path, count: int) -> Results:
    one_rank, _ = time_step(build, STEPS, {"threads": 1}, "mpirun", "-np", 1)
    all_ranks, _ = time_step(build, STEPS, {"threads": 1}, "mpirun", "-np", count)
    synced, _ = time_step(build, STEPS, {"threads": 1, "sync_batch_norm": True}, "mpirun", "-np", count)
    one_seed, all_seeds = wall_seconds(build), wall_seconds(build, "--seeds", f"0-{count - 1}")
    return {
        "WRN-16-4 on one rank, ms per step": (one_rank, 0),
        f"on {count} ranks": (all_ranks, 0),
        "times as fast": (one_rank / all_ranks, 2),
        f"on {count} ranks with --sync-batch-norm": (synced, 0),
        "times as fast as one rank": (one_rank / synced, 2),
        "one seed of SAC on Pendulum, s": (one_seed, 2),
        f"{count} seeds": (all_seeds, 2),
        "times as long": (all_seeds / one_seed, 2),
    }


def main() -> None:
    parser = parser_with_build(__doc__)
    parser.add_argument("--count", type=positive, default=2, help="number of ranks, and of parallel seeds")
    parser.add_argument("--rounds", type=positive, default=3)
    args = parser.parse_args()
    rounds = repeat(args.rounds, run_round, args.build, args.count)
    print_table({f"median (least to most) of {args.rounds} rounds": rounds})


if __name__ == "__main__":
    main()
