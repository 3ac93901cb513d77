"""Helpers of the benchmarks: running programs, installing the libraries to compare with, and tables."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent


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


def run_tachy(build: Path, field: str, options: dict[str, object], *flags: str) -> tuple[Any, float]:
    """The summary of a training run, and its peak resident memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        named = [f"--{name}={value}" for name, value in options.items()]
        _, megabytes = measured(build / "tachy", field, "train", "--quiet", "--out", folder, *named, *flags)
        return json.loads(Path(folder, "summary.json").read_text()), megabytes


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


def spread(values: list[float], digits: int) -> str:
    if not values:
        return ""
    low, middle, high = (f"{f(values):,.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle} ({low} to {high})"


def print_table(columns: dict[str, dict[str, str]]) -> None:
    print("| |", " | ".join(columns), "|")
    print("| --- " * (len(columns) + 1) + "|")
    for row in next(iter(columns.values())):
        print("|", " | ".join([row, *(cells[row] for cells in columns.values())]), "|")
