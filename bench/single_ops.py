"""Checks single eager ops against PyTorch, and times their forward and backward pass together.

It needs tachy and bench/requirements.txt. For images, PyTorch gets the better of its two layouts and tachy
gets NCHW. The table is Markdown, with the ops on which tachy does worst first.
"""

import argparse
import json
import sys

from timing import BENCH, PINNED_OPENMP, output_of, positive


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that selects ops")
    parser.add_argument("--sizes", nargs="+", type=float, default=[1e5, 1e6, 1e7], help="elements")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=1, help="the least time of all rounds counts")
    args = parser.parse_args()
    sizes = [int(size) for size in args.sizes]

    def run(mode: str, sizes: list[int]) -> list[dict[str, float]]:
        launcher = PINNED_OPENMP if mode == "pytorch" else []
        script = [sys.executable, BENCH / "suite" / "time_ops.py"]
        return list(json.loads(output_of(*launcher, *script, mode, args.threads, args.pattern, *sizes)))

    (checks,) = run("check", [min(sizes)])
    if wrong := [name for name, agrees in checks.items() if not agrees]:
        sys.exit(f"tachy and PyTorch disagree on: {'; '.join(wrong)}")
    rounds = [(run("tachy", sizes), run("pytorch", sizes)) for _ in range(args.rounds)]
    times = {
        name: [[min(each[side][i][name] for each in rounds) for side in (0, 1)] for i in range(len(sizes))]
        for name in checks
    }
    print("Each cell is tachy's time over PyTorch's, and tachy's microseconds.\n")
    print("| op |", " | ".join(f"{size:,} elements" for size in sizes), "|")
    print("| --- " * (len(sizes) + 1) + "|")
    for name in sorted(times, key=lambda name: -max(a / b for a, b in times[name])):
        print(f"| {name} |", " | ".join(f"{a / b:.2f} ({a * 1e6:,.0f})" for a, b in times[name]), "|")


if __name__ == "__main__":
    main()
