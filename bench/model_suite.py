"""Checks models that tachy was not tuned for against PyTorch, times a training step of each, and draws that.

It needs tachy and bench/requirements.txt. PyTorch gets its best of eager and torch.compile, and of both
layouts of images. Each round times tachy and then that variant, and the tables are Markdown.
With resnet-18 it also runs batch_of_one.py.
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


def try_variants(model: str, threads: int, modes: list[str]) -> tuple[tuple[str, str], float]:
    """PyTorch's fastest mode and layout, and the least peak memory of any."""
    layouts = ["NCHW", "channels-last"] if len(SHAPES[model][0]) == 4 else ["NCHW"]
    runs = {variant: time_step(model, threads, *variant) for variant in itertools.product(modes, layouts)}
    return min(runs, key=lambda variant: runs[variant]["step"]), min(
        run["megabytes"] for run in runs.values()
    )


def model_round(model: str, threads: int, variant: tuple[str, str], megabytes: float) -> Results:
    ours, theirs = time_step(model, threads, "tachy"), time_step(model, threads, *variant)
    return {
        "tachy, ms": (ours["step"] * 1e3, 1),
        "PyTorch, ms": (theirs["step"] * 1e3, 1),
        "times as fast": (theirs["step"] / ours["step"], 2),
        "tachy's first call over a later one, ms": ((ours["first"] - ours["step"]) * 1e3, 0),
        "tachy's peak memory over its imports, MB": (ours["megabytes"], 0),
        "the least of PyTorch's, MB": (min(megabytes, theirs["megabytes"]), 0),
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
        variant, megabytes = try_variants(
            model, args.threads, ["eager"] if args.eager else ["eager", "compiled"]
        )
        print(
            f"- {model}: loss and gradients agree to {error:.0e}; PyTorch's best is {', '.join(variant)}",
            flush=True,
        )
        columns[model] = repeat(args.rounds, model_round, model, args.threads, variant, megabytes)
    print(f"\nThreads: {args.threads}. Median (least to most) of {args.rounds} rounds.\n")
    print_table(columns)

    ratios = {model: [each["times as fast"][0] for each in rounds] for model, rounds in columns.items()}
    print(f"\nGeometric mean: {statistics.geometric_mean(map(statistics.median, ratios.values())):.2f}")
    if "resnet-18" in args.models:
        script = BENCH / "batch_of_one.py"
        print("\n" + output_of(sys.executable, script, "--threads", args.threads, "--rounds", args.rounds))
    if args.plot:
        from plot import draw

        rows = [
            (model, [f(values) for f in (statistics.median, min, max)]) for model, values in ratios.items()
        ]
        draw(rows, "times as fast as PyTorch", args.plot)


if __name__ == "__main__":
    main()
