"""Checks single eager ops against PyTorch, and times their forward and backward pass together.

It needs tachy and bench/requirements.txt. For images, PyTorch gets the better of its two layouts and tachy
gets NCHW. The table is Markdown, with the ops on which tachy does worst first.
"""

import argparse
import re
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tachy
import torch
from numpy.typing import NDArray
from timing import BENCH, positive

sys.path.append(str(BENCH / "suite"))

from op_cases import CASES, IMAGES, Case, normal

Run = Callable[[], list[Any]]


def in_tachy(case: Case, operands: list[NDArray[Any]], weights: NDArray[Any] | None) -> Run:
    inputs = [tachy.tensor(x, str(x.dtype)) for x in operands]
    if weights is None:
        return lambda: [case.in_tachy(*inputs)]
    wrt, given = [x for x in inputs if x.dtype.is_floating], tachy.tensor(weights, str(weights.dtype))
    return lambda: [y := case.in_tachy(*inputs), *tachy.vjp(y, given, wrt)]


def in_pytorch(
    case: Case, operands: list[NDArray[Any]], weights: NDArray[Any] | None, layout: torch.memory_format
) -> Run:
    def tensor(x: NDArray[Any]) -> torch.Tensor:
        return torch.tensor(x).contiguous(memory_format=layout) if x.ndim == 4 else torch.tensor(x)

    inputs = [tensor(x) for x in operands]
    if weights is None:
        return lambda: [case.in_pytorch(*inputs)]
    wrt, given = [x.requires_grad_() for x in inputs if x.is_floating_point()], tensor(weights)
    return lambda: [y := case.in_pytorch(*inputs), *torch.autograd.grad(y, wrt, given)]


def least_seconds(run: Run) -> float:
    time.sleep(0.01)  # the other library's threads stop spinning
    times: list[float] = []
    while len(times) < 2 or sum(times) < 0.02:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def check(name: str, ours: Run, theirs: Run) -> None:
    for found, expected in zip(ours(), theirs(), strict=True):
        a, b = found.numpy().astype(np.float64), expected.detach().numpy().astype(np.float64)
        if a.shape != b.shape or not np.linalg.norm(a - b) <= 1e-3 * np.linalg.norm(b):
            sys.exit(f"{name}: tachy and PyTorch disagree")


def measure(name: str, elements: int, rounds: int, checks: bool) -> tuple[float, float]:
    """The seconds that tachy and PyTorch take."""
    case = CASES[name]
    operands = case.operands(elements)
    result = case.in_pytorch(*map(torch.from_numpy, operands)).numpy()
    has_gradient = result.dtype.kind == "f" and any(x.dtype.kind == "f" for x in operands)
    weights = np.asarray(normal(*result.shape), result.dtype) if has_gradient else None
    layouts = [torch.contiguous_format, *([torch.channels_last] if name in IMAGES else [])]
    runs = [in_tachy(case, operands, weights), *(in_pytorch(case, operands, weights, x) for x in layouts)]
    if checks and not case.is_random:
        check(name, *runs[:2])
    ours, *theirs = np.min([[least_seconds(run) for run in runs] for _ in range(rounds)], axis=0)
    return ours, min(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that selects ops")
    parser.add_argument("--sizes", nargs="+", type=float, default=[1e5, 1e6, 1e7], help="elements")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=2, help="the least time of all rounds counts")
    args = parser.parse_args()
    names = [name for name in CASES if re.search(args.pattern, name)]
    if not names:
        parser.error(f"no op matches; the ops are: {'; '.join(CASES)}")
    tachy.set_num_threads(args.threads)
    torch.set_num_threads(args.threads)

    times = {
        name: [measure(name, int(size), args.rounds, size == min(args.sizes)) for size in args.sizes]
        for name in names
    }
    print("Each cell is tachy's time over PyTorch's, and tachy's microseconds.\n")
    print("| op |", " | ".join(f"{size:,.0f} elements" for size in args.sizes), "|")
    print("| --- " * (len(args.sizes) + 1) + "|")
    for name in sorted(names, key=lambda name: -max(a / b for a, b in times[name])):
        print(f"| {name} |", " | ".join(f"{a / b:.2f} ({a * 1e6:,.0f})" for a, b in times[name]), "|")


if __name__ == "__main__":
    main()
