"""Times single ops in one library, or checks that both agree, and prints the result as JSON.

Usage: time_ops.py tachy|pytorch|check THREADS PATTERN SIZE...
"""

import json
import re
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tachy
import torch
from numpy.typing import NDArray
from op_cases import CASES, IMAGES, Case

Run = Callable[[], list[Any]]


def weights_for(shape: tuple[int, ...], operands: list[NDArray[Any]]) -> NDArray[Any]:
    """The gradient of a floating-point result."""
    dtype = next(x.dtype for x in operands if x.dtype.kind == "f")
    return np.asarray(np.random.default_rng(1).random(shape, np.float32) - 0.25, dtype)


def in_tachy(case: Case, operands: list[NDArray[Any]]) -> Run:
    inputs = [tachy.tensor(x, str(x.dtype)) for x in operands]
    wrt, result = [x for x in inputs if x.dtype.is_floating], case.in_tachy(*inputs)
    if not wrt or not result.dtype.is_floating:
        return lambda: [case.in_tachy(*inputs)]
    weights = tachy.tensor(weights_for(result.shape, operands), result.dtype)
    return lambda: [y := case.in_tachy(*inputs), *tachy.vjp(y, weights, wrt)]


def in_pytorch(case: Case, operands: list[NDArray[Any]], layout: torch.memory_format) -> Run:
    def tensor(x: NDArray[Any]) -> torch.Tensor:
        return torch.tensor(x).contiguous(memory_format=layout) if x.ndim == 4 else torch.tensor(x)

    inputs = [tensor(x) for x in operands]
    result = case.in_pytorch(*inputs)
    if not any(x.is_floating_point() for x in inputs) or not result.is_floating_point():
        return lambda: [case.in_pytorch(*inputs)]
    wrt = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    weights = tensor(weights_for(result.shape, operands))
    return lambda: [y := case.in_pytorch(*inputs), *torch.autograd.grad(y, wrt, weights)]


def least_seconds(run: Run) -> float:
    times: list[float] = []
    while len(times) < (3 if sum(times) > 0.1 else 8) or sum(times) < 0.01:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def agrees(case: Case, operands: list[NDArray[Any]]) -> bool:
    ours, theirs = in_tachy(case, operands)(), in_pytorch(case, operands, torch.contiguous_format)()
    pairs = [(a.numpy().astype(float), b.detach().numpy()) for a, b in zip(ours, theirs, strict=True)]
    return all(a.shape == b.shape and np.linalg.norm(a - b) <= 1e-3 * np.linalg.norm(a) for a, b in pairs)


def measure(mode: str, name: str, elements: int) -> float:
    case = CASES[name]
    operands = case.operands(elements)
    if mode == "check":
        return case.is_random or agrees(case, operands)
    if mode == "tachy":
        return least_seconds(in_tachy(case, operands))
    layouts = [torch.contiguous_format, *([torch.channels_last] if name in IMAGES else [])]
    return min(least_seconds(in_pytorch(case, operands, layout)) for layout in layouts)


def main() -> None:
    mode, threads, pattern, *sizes = sys.argv[1:]
    tachy.set_num_threads(int(threads))
    torch.set_num_threads(int(threads))
    names = [name for name in CASES if re.search(pattern, name)]
    if not names:
        sys.exit(f"no op matches; the ops are: {'; '.join(CASES)}")
    # One size at a time, so that the allocators have settled on it.
    print(json.dumps([{name: measure(mode, name, int(size)) for name in names} for size in sizes]))


if __name__ == "__main__":
    main()
