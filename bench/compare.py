#!/usr/bin/env python3
"""Times tachy and Stable-Baselines3 side by side, and prints a Markdown table.

Each round measures the FMA peak, then both trainers on each thread count, so that a machine whose speed
drifts affects all alike. The peers are installed into a virtual environment on first use.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import venv
from dataclasses import dataclass
from pathlib import Path

from workloads import LEARNING_STARTS, WORKLOADS, Workload

BENCH = Path(__file__).resolve().parent
DEFAULT_THREADS = 0


@dataclass
class Round:
    """Times are seconds per update, environment included, by thread count."""

    peak: float
    ours: dict[int, float]
    peer: dict[int, float]
    megabytes: float


def output_of(*command: object) -> str:
    # Each peer gets OpenBLAS's own choice of kernel.
    env = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    done = subprocess.run([str(word) for word in command], env=env, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def peer_python(folder: Path) -> Path:
    python = folder / "bin" / "python"
    if not python.exists():
        print(f"installing the peers into {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True)
    output_of(python, "-m", "pip", "install", "--requirement", BENCH / "requirements.txt")
    return python


def measure_peak(build: Path) -> float:
    report = output_of(build / "tachy_bench", "--benchmark_filter=^peak", "--benchmark_format=json")
    return float(json.loads(report)["benchmarks"][0]["GFLOP/s"]) * 1e9


def time_tachy(build: Path, workload: Workload, steps: int, threads: int) -> tuple[float, float]:
    """Seconds per update, and the peak resident memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "env": workload.env,
            "steps": steps,
            "net-arch": f"{workload.width},{workload.width}",
            "batch-size": workload.batch_size,
            "buffer-size": workload.buffer_size,
            "learning-starts": LEARNING_STARTS,
            "eval-episodes": 0,
            "threads": threads,
            "out": folder,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        process = subprocess.Popen([build / "tachy", "rl", "train", "--no-preset", "--quiet", *flags])
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit("tachy failed")
        summary = json.loads(Path(folder, "summary.json").read_text())
    return summary["seconds"]["train"] / summary["updates"], usage.ru_maxrss * 1024 / 1e6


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
            seconds = float(output_of(python, BENCH / "peer_sb3.py", name, peer_steps, threads))
            result.peer[threads] = seconds / (peer_steps - LEARNING_STARTS)
        result.peak = max(result.peak, measure_peak(args.build))
    result.ours.setdefault(1, result.ours[DEFAULT_THREADS])
    print(name, result, file=sys.stderr)
    return result


def spread(values: list[float], digits: int) -> str:
    if not values:
        return ""
    low, middle, high = (f"{f(values):,.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle} ({low} to {high})"


def column(workload: Workload, rounds: list[Round]) -> dict[str, str]:
    compared = [r for r in rounds if r.peer]
    return {
        "one core's FMA peak, GFLOP/s": spread([r.peak / 1e9 for r in rounds], 0),
        "tachy on one thread, µs a step": spread([r.ours[1] * 1e6 for r in rounds], 0),
        "its share of that peak, %": spread(
            [100 * workload.flops_per_update / r.ours[1] / r.peak for r in rounds], 1
        ),
        "tachy on its default threads, µs a step": spread([r.ours[DEFAULT_THREADS] * 1e6 for r in rounds], 0),
        "default over best thread count": spread(
            [r.ours[DEFAULT_THREADS] / min(r.ours.values()) for r in rounds], 2
        ),
        "Stable-Baselines3 on its best, µs a step": spread([min(r.peer.values()) * 1e6 for r in compared], 0),
        "times as fast": spread([min(r.peer.values()) / r.ours[DEFAULT_THREADS] for r in compared], 1),
        "tachy's peak memory, MB": f"{max(r.megabytes for r in rounds):.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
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
    columns = {
        name: column(
            WORKLOADS[name], [run_round(name, args, python, cpu["threads"]) for _ in range(args.rounds)]
        )
        for name in args.workloads
    }
    print(f"{cpu['threads']} CPUs, {cpu['instruction_set']}; median (least to most) of {args.rounds} rounds.")
    print("tachy's environments are native; the peer's are Gymnasium's, in Python.\n")
    print("| |", " | ".join(columns), "|")
    print("| --- " * (len(columns) + 1) + "|")
    for row in next(iter(columns.values())):
        print("|", " | ".join([row, *(cells[row] for cells in columns.values())]), "|")


if __name__ == "__main__":
    main()
