#!/usr/bin/env python3
"""Draws the returns of a run's training episodes against its steps. It needs matplotlib."""

import argparse
import csv
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
from timing import positive


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the run's folder")
    parser.add_argument("out", help="the image file to write")
    parser.add_argument("--window", type=positive, default=20, help="rows of the log in the running mean")
    args = parser.parse_args()
    with open(args.run / "metrics.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["episode_return"]]
    if not rows:
        parser.error("no episode of the run has ended")
    steps, returns = ([float(row[name]) for row in rows] for name in ("step", "episode_return"))
    means = [statistics.fmean(returns[max(i + 1 - args.window, 0) : i + 1]) for i in range(len(rows))]

    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    axes.plot(steps, returns, ".", color="#3b6ea5", alpha=0.25, markersize=3)
    axes.plot(steps, means, color="#3b6ea5")
    axes.set(xlabel="steps", ylabel="return in training", xlim=(0, None))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(args.out, dpi=110)
    print(f"running mean: {means[-1]:.1f} at step {steps[-1]:,.0f}, and at most {max(means):.1f}")


if __name__ == "__main__":
    main()
