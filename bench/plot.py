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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the image file to write; the tables are read from standard input")
    out = parser.parse_args().out
    rows = sorted(speed_ups(sys.stdin), key=lambda row: row[1])
    if not rows:
        parser.error("the input has no row 'times as fast'")
    figure, axes = plt.subplots(figsize=(7, 1 + 0.3 * len(rows)), layout="constrained")
    for name, (median, low, high) in rows:
        axes.barh(name, median - 1, left=1, color="#3b6ea5", xerr=[[median - low], [high - median]])
        axes.text(high * 1.06, name, f"{median:.3g}×", va="center")
    axes.set(xscale="log", xlim=(1, 1.6 * max(row[1][2] for row in rows)))
    axes.set_xlabel("times as fast as Stable-Baselines3, or for wrn PyTorch")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    main()
