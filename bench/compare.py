#!/usr/bin/env python3
"""Times tachy beside Stable-Baselines3 and PyTorch, and prints Markdown tables.

Each round measures the FMA peak, then both trainers on each thread count, so that a machine whose speed
drifts affects all alike. Those libraries are installed into a virtual environment on first use.
"""

import argparse
import json
from pathlib import Path

import timing
from compare_wrn import NETWORKS, network_round
from timing import BENCH, Results, measure_peak, output_of, print_table, repeat, train
from workloads import WORKLOADS


def agent_round(name: str, args: argparse.Namespace, python: Path | None, cpus: int) -> Results:
    workload = WORKLOADS[name]
    steps = workload.steps if args.full else workload.timed_steps
    peer_steps = workload.steps if args.full else workload.peer_steps
    options = workload.tachy_options | {"steps": steps, "checkpoint_every": 0}
    peak, memory = measure_peak(args.build), 0.0
    ours, peer = [], []  # seconds per step at each thread count, environment included
    for threads in sorted({1, min(2, cpus), cpus}):
        # 0 threads is tachy's default, which may use every CPU.
        summary, megabytes = train(args.build, "rl", options | {"threads": 0 if threads == cpus else threads})
        ours.append(summary["seconds"]["train"] / (steps - workload.idle_steps))
        if python is not None:
            peer.append(float(output_of(python, BENCH / "peer_sb3.py", name, peer_steps, threads)))
        peak, memory = max(peak, measure_peak(args.build)), max(memory, megabytes)
    single, default = ours[0], ours[-1]
    results = {
        "one core's FMA peak, GFLOP/s": (peak / 1e9, 0),
        "tachy on one thread, µs per step": (single * 1e6, 1),
        "tachy on its default threads, µs per step": (default * 1e6, 1),
        "speed-up over one thread": (single / default, 2),
        "tachy's peak memory, MB": (memory, 0),
    }
    if flops := workload.flops_per_step:
        results["one thread's share of one core's peak, %"] = (100 * flops / single / peak, 1)
        results["the default threads' share of all cores' peak, %"] = (100 * flops / default / peak / cpus, 1)
    if peer:
        results["Stable-Baselines3 at its best thread count, µs per step"] = (min(peer) * 1e6, 0)
        results["times as fast"] = (min(peer) / default, 1)
    return results


def main() -> None:
    parser = timing.parser_with_build(__doc__)
    parser.add_argument(
        "--workloads", nargs="+", choices=[*WORKLOADS, *NETWORKS], default=[*WORKLOADS, "wrn-16-4"]
    )
    parser.add_argument("--rounds", type=timing.positive, default=3)
    parser.add_argument("--full", action="store_true", help="run every step of each workload; it takes hours")
    parser.add_argument("--no-peers", action="store_true", help="time tachy alone")
    parser.add_argument("--venv", type=Path, default=BENCH.parent / ".venv-peers")
    args = parser.parse_args()
    if not all((args.build / program).exists() for program in ("tachy", "tachy_bench")):
        parser.error(f"{args.build} lacks tachy or tachy_bench; build them with scripts/test")

    python = None if args.no_peers else timing.peer_python(args.venv)
    cpu = json.loads(output_of(args.build / "tachy", "info", "--json"))["cpu"]
    print(f"{cpu['threads']} CPUs, {cpu['instruction_set']}; median (least to most) of {args.rounds} rounds.")
    if agents := [name for name in args.workloads if name in WORKLOADS]:
        print("\ntachy's environments are native; the peer's are Gymnasium's, in Python.\n")
        print_table(
            {name: repeat(args.rounds, agent_round, name, args, python, cpu["threads"]) for name in agents}
        )
    if networks := [name for name in args.workloads if name in NETWORKS]:
        print()
        print_table({name: repeat(args.rounds, network_round, name, args.build, python) for name in networks})


if __name__ == "__main__":
    main()
