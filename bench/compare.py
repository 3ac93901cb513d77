#!/usr/bin/env python3
"""Times tachy beside Stable-Baselines3 and PyTorch, and prints Markdown tables.

Each round measures the FMA peak, then both trainers on each thread count, so that a machine whose speed
drifts affects all alike. Those libraries are installed into a virtual environment on first use.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from compare_wrn import NETWORKS, compare_network
from timing import BENCH, measure_peak, output_of, peer_python, print_table, run_tachy, spread
from workloads import WORKLOADS, Workload

DEFAULT_THREADS = 0


@dataclass
class Round:
    """One round's results. `ours` and `peer` map a thread count to seconds per step, environment included."""

    peak: float
    ours: dict[int, float]
    peer: dict[int, float]
    megabytes: float


def time_tachy(build: Path, workload: Workload, steps: int, threads: int) -> tuple[float, float]:
    """Seconds per step, and the peak resident memory in MB."""
    options: dict[str, object] = {
        "algo": workload.algo,
        "env": workload.env,
        "steps": steps,
        "eval-episodes": 0,
        "threads": threads,
    }
    flags = ["--no-preset", "--checkpoint-every=0"]
    for name, value in workload.options.items():
        flag = "--" + name.replace("_", "-")
        flags.append(flag if value is True else f"{flag}={value}")
    summary, megabytes = run_tachy(build, "rl", options | {"device": "cpu"}, *flags)
    return summary["seconds"]["train"] / (steps - workload.idle_steps), megabytes


def run_round(name: str, args: argparse.Namespace, python: Path | None, cpus: int) -> Round:
    workload = WORKLOADS[name]
    steps = workload.steps if args.full else workload.timed_steps
    peer_steps = workload.steps if args.full else workload.peer_steps
    result = Round(measure_peak(args.build), {}, {}, 0)
    for threads in sorted({1, min(2, cpus), cpus}):
        key = DEFAULT_THREADS if threads == cpus else threads
        result.ours[key], megabytes = time_tachy(args.build, workload, steps, key)
        result.megabytes = max(result.megabytes, megabytes)
        if python is not None:
            result.peer[threads] = float(output_of(python, BENCH / "peer_sb3.py", name, peer_steps, threads))
        result.peak = max(result.peak, measure_peak(args.build))
    result.ours.setdefault(1, result.ours[DEFAULT_THREADS])
    print(name, result, file=sys.stderr)
    return result


def column(workload: Workload, rounds: list[Round], cpus: int) -> dict[str, str]:
    compared = [r for r in rounds if r.peer]

    def share(threads: int, cores: int) -> str:
        flops = workload.flops_per_step
        return spread([100 * flops / r.ours[threads] / r.peak / cores for r in rounds if flops], 1)

    return {
        "one core's FMA peak, GFLOP/s": spread([r.peak / 1e9 for r in rounds], 0),
        "tachy on one thread, µs per step": spread([r.ours[1] * 1e6 for r in rounds], 1),
        "its share of that peak, %": share(1, 1),
        "tachy on its default threads, µs per step": spread(
            [r.ours[DEFAULT_THREADS] * 1e6 for r in rounds], 1
        ),
        "its share of all cores' peak, %": share(DEFAULT_THREADS, cpus),
        "speed-up over one thread": spread([r.ours[1] / r.ours[DEFAULT_THREADS] for r in rounds], 2),
        "Stable-Baselines3 at its best thread count, µs per step": spread(
            [min(r.peer.values()) * 1e6 for r in compared], 0
        ),
        "times as fast": spread([min(r.peer.values()) / r.ours[DEFAULT_THREADS] for r in compared], 1),
        "tachy's peak memory, MB": f"{max(r.megabytes for r in rounds):.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--workloads", nargs="+", choices=[*WORKLOADS, *NETWORKS], default=[*WORKLOADS, "wrn-16-4"]
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--full", action="store_true", help="run every step of each workload; it takes hours")
    parser.add_argument("--no-peers", action="store_true", help="time tachy alone")
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build" / "release")
    parser.add_argument("--venv", type=Path, default=BENCH.parent / ".venv-peers")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not all((args.build / program).exists() for program in ("tachy", "tachy_bench")):
        parser.error(f"{args.build} lacks tachy or tachy_bench; build them with scripts/test")

    python = None if args.no_peers else peer_python(args.venv)
    cpu = json.loads(output_of(args.build / "tachy", "info", "--json"))["cpu"]
    print(f"{cpu['threads']} CPUs, {cpu['instruction_set']}; median (least to most) of {args.rounds} rounds.")
    agents = {
        name: column(
            WORKLOADS[name],
            [run_round(name, args, python, cpu["threads"]) for _ in range(args.rounds)],
            cpu["threads"],
        )
        for name in args.workloads
        if name in WORKLOADS
    }
    if agents:
        print("\ntachy's environments are native; the peer's are Gymnasium's, in Python.\n")
        print_table(agents)
    networks = {
        name: compare_network(name, args.rounds, args.build, python)
        for name in args.workloads
        if name in NETWORKS
    }
    if networks:
        print()
        print_table(networks)


if __name__ == "__main__":
    main()
