#!/usr/bin/env python3
"""Draws the speed-ups in the tables that compare.py prints. It needs matplotlib."""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator

import matplotlib.pyplot as plt


def speed_ups(lines: Iterable[str]) -> Iterator[tuple[str, list[float]]]:
    """Yields each workload's name with its median, minimum and maximum speed-up."""
    names: list[str] = []
    for line in lines:
        label, *cells = (cell.strip() for cell in line.strip().removeprefix("|").removesuffix("|").split("|"))
        if cells and not label:
            names = cells
        elif "times as fast" in label:
            for name, cell in zip(names, cells, strict=True):
                if len(numbers := re.findall(r"[\d.]+", cell)) == 3:
                    yield name, [float(number) for number in numbers]


def draw(rows: list[tuple[str, list[float]]], label: str, out: str) -> None:
    """Writes a bar chart of names with their median, minimum and maximum speed-up."""
    figure, axes = plt.subplots(figsize=(7, 1 + 0.3 * len(rows)), layout="constrained")
    for name, (median, low, high) in sorted(rows, key=lambda row: row[1]):
        axes.barh(name, median - 1, left=1, color="#3b6ea5", xerr=[[median - low], [high - median]])
        axes.text(max(high, 1) * 1.06, name, f"{median:.3g}×", va="center")
    least, most = min(row[1][1] for row in rows), max(row[1][2] for row in rows)
    axes.set(xscale="log", xlim=(min(1, least / 1.1), 1.6 * max(most, 1)), xlabel=label)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("{x:g}" if most < 10 else "")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the image file to write; the tables are read from standard input")
    out = parser.parse_args().out
    rows = list(speed_ups(sys.stdin))
    if not rows:
        parser.error("the input has no row 'times as fast'")
    draw(rows, "times as fast as Stable-Baselines3, or for wrn PyTorch", out)


if __name__ == "__main__":
    main()
