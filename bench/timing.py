"""Helpers of the benchmarks: options, running tachy and the libraries to compare with, and tables."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent
# Gives each of PyTorch's threads a CPU. Some schedulers leave two on one, where they spin for each other.
PINNED_OPENMP = ["env", "OMP_PROC_BIND=true"]

# One round's measurements: each row's label, with its value and the number of decimals to print.
Results = dict[str, tuple[float, int]]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parser_with_build(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    meaning = "folder of the tachy command; for MuJoCo, the bin/ of a venv that has the Python package"
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build" / "release", help=meaning)
    return parser


def measured(*command: object) -> tuple[str, float]:
    """A program's output, and its peak resident memory in MB."""
    # Lets OpenBLAS choose its own kernels, in tachy and in the other libraries alike.
    env = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen([str(word) for word in command], env=env, stdout=out, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        out.seek(0)
        errors.seek(0)
        if status != 0:
            sys.exit(f"{command[0]} failed:\n{errors.read()}")
        return out.read(), usage.ru_maxrss * 1024 / 1e6


def output_of(*command: object) -> str:
    return measured(*command)[0]


def train_command(build: Path, field: str, options: Mapping[str, object]) -> list[str]:
    """`tachy FIELD train` with options by their Python names. True becomes a flag without a value."""
    flags = [f"--{name.replace('_', '-')}={value}".removesuffix("=True") for name, value in options.items()]
    return [str(build / "tachy"), field, "train", "--quiet", *flags]


def train(build: Path, field: str, options: Mapping[str, object], *launcher: object) -> tuple[Any, float]:
    """The summary of a training run on the CPU, and its peak resident memory in MB."""
    with tempfile.TemporaryDirectory() as out:
        _, megabytes = measured(
            *launcher, *train_command(build, field, options), "--device=cpu", "--out", out
        )
        return json.loads(Path(out, "summary.json").read_text()), megabytes


def peer_python(folder: Path) -> Path:
    python = folder / "bin" / "python"
    if not python.exists():
        print(f"installing Stable-Baselines3 and PyTorch into {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True)
    output_of(python, "-m", "pip", "install", "--requirement", BENCH / "requirements.txt")
    return python


def measure_peak(build: Path) -> float:
    report = output_of(build / "tachy_bench", "--benchmark_filter=^peak", "--benchmark_format=json")
    return float(json.loads(report)["benchmarks"][0]["GFLOP/s"]) * 1e9


def repeat(rounds: int, run_round: Callable[..., Results], *arguments: object) -> list[Results]:
    results = []
    for _ in range(rounds):
        results.append(run_round(*arguments))
        print(results[-1], file=sys.stderr)
    return results


def spread(rounds: list[Results], row: str) -> str:
    if row not in rounds[0]:
        return ""
    values, decimals = zip(*(results[row] for results in rounds), strict=True)
    low, middle, high = (f"{f(values):,.{decimals[0]}f}" for f in (min, statistics.median, max))
    return f"{middle} ({low} to {high})"


def print_table(columns: dict[str, list[Results]]) -> None:
    """Prints a Markdown table in which a cell is the median of its column's rounds, with their range."""
    print("| |", " | ".join(columns), "|")
    print("| --- " * (len(columns) + 1) + "|")
    for row in max((rounds[0] for rounds in columns.values()), key=len):
        print("|", " | ".join([row, *(spread(rounds, row) for rounds in columns.values())]), "|")
