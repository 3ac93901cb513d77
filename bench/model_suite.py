"""Checks models that tachy was not tuned for against PyTorch, times a training step of each, and draws that.

It needs tachy and bench/requirements.txt. PyTorch gets its best of eager and torch.compile, and of both
layouts of images. Each round times tachy and then that variant, and the tables are Markdown.
"""

import argparse
import itertools
import json
import statistics
import sys
from typing import Any

import timing
from timing import BENCH, Results, output_of, print_table, repeat

sys.path.append(str(BENCH / "suite"))

from batches import SHAPES  # noqa: E402


def time_step(model: str, threads: int, mode: str, layout: str = "NCHW") -> dict[str, Any]:
    script = BENCH / "suite" / "time_step.py"
    launcher = [] if mode == "tachy" else timing.PINNED_OPENMP
    return dict(json.loads(output_of(*launcher, sys.executable, script, model, threads, mode, layout)))


def best_variant(model: str, threads: int, modes: list[str]) -> tuple[str, str]:
    layouts = ["NCHW", "channels-last"] if len(SHAPES[model][0]) == 4 else ["NCHW"]
    variants = list(itertools.product(modes, layouts))
    if len(variants) == 1:
        return variants[0]
    return min(variants, key=lambda variant: time_step(model, threads, *variant)["step"])


def model_round(model: str, threads: int, variant: tuple[str, str]) -> Results:
    ours, theirs = time_step(model, threads, "tachy"), time_step(model, threads, *variant)
    return {
        "tachy, ms": (ours["step"] * 1e3, 1),
        "PyTorch, ms": (theirs["step"] * 1e3, 1),
        "times as fast": (theirs["step"] / ours["step"], 2),
        "tachy's first call over a later one, ms": ((ours["first"] - ours["step"]) * 1e3, 0),
        "tachy's peak memory over its imports, MB": (ours["megabytes"], 0),
        "PyTorch's peak memory over its imports, MB": (theirs["megabytes"], 0),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--threads", type=timing.positive, default=2)
    parser.add_argument("--rounds", type=timing.positive, default=3)
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument("--plot", help="the image file to write; it needs matplotlib")
    args = parser.parse_args()

    columns = {}
    for model in args.models:
        error = float(output_of(sys.executable, BENCH / "suite" / "agreement.py", model))
        variant = best_variant(model, args.threads, ["eager"] if args.eager else ["eager", "compiled"])
        print(
            f"- {model}: loss and gradients agree to {error:.0e}; PyTorch's best is {', '.join(variant)}",
            flush=True,
        )
        columns[model] = repeat(args.rounds, model_round, model, args.threads, variant)
    print(f"\nThreads: {args.threads}. Median (least to most) of {args.rounds} rounds.\n")
    print_table(columns)

    ratios = {model: [each["times as fast"][0] for each in rounds] for model, rounds in columns.items()}
    print(f"\nGeometric mean: {statistics.geometric_mean(map(statistics.median, ratios.values())):.2f}")
    if args.plot:
        from plot import draw

        rows = [
            (model, [f(values) for f in (statistics.median, min, max)]) for model, values in ratios.items()
        ]
        draw(rows, "times as fast as PyTorch", args.plot)


if __name__ == "__main__":
    main()
