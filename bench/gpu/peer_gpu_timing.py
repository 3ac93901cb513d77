"""Options, CUDA graph capture, timing and output for the PyTorch benchmarks on a GPU.

Those benchmarks need bench/ on PYTHONPATH.
"""

import argparse
import json
import math
import statistics
import time
from collections.abc import Callable

import torch
from timing import positive
from torch import Tensor

# Queues one training step and returns its loss, without waiting for the device.
Step = Callable[[], Tensor]

WARM_UP_STEPS = 3
BATCHES = 5


def parser_with_options(description: str | None, batch_size: int | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu runs no graphs")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long each variant is timed")
    parser.add_argument("--batch-size", type=positive, default=batch_size)
    return parser


def modes(device: str) -> list[str]:
    return ["eager", "graph"] if device == "cuda" else ["eager"]


def allow_tf32(allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = allowed
    torch.backends.cuda.matmul.allow_tf32 = allowed


def captured(step: Step) -> Step:
    """The step as one CUDA graph. Warming up on the graph's stream allocates its workspaces beforehand."""
    torch.cuda.synchronize()
    new_stream: Callable[[], torch.cuda.Stream] = torch.cuda.Stream
    stream, graph = new_stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_STEPS):
            step()
        with torch.cuda.graph(graph, stream=stream):
            loss = step()
    torch.cuda.synchronize()

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay


def seconds_per_step(step: Step, count: int, device: str) -> float:
    start = time.perf_counter()
    for _ in range(count):
        loss = step()
    if device == "cuda":
        torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
    if not math.isfinite(loss.item()):
        raise ArithmeticError("the loss is not finite")
    return elapsed / count


def measure(step: Step, mode: str, device: str, seconds: float) -> dict[str, float]:
    # A graph holds only addresses: `step` keeps the tensors behind them alive until this returns.
    run = captured(step) if mode == "graph" else step
    seconds_per_step(run, 1 if mode == "graph" else WARM_UP_STEPS, device)
    count = 1
    while (estimate := seconds_per_step(run, count, device)) * count < seconds / 50:
        count *= 2
    count = max(1, round(seconds / BATCHES / estimate))
    ms = [round(1e3 * seconds_per_step(run, count, device), 5) for _ in range(BATCHES)]
    return {"ms": statistics.median(ms), "low": min(ms), "high": max(ms)}


def report(workload: str, precision: str, variant: str, timed: Callable[[], dict[str, float]]) -> None:
    """Prints a line of JSON with the times of a step, or with the error that prevented them."""
    line: dict[str, object] = {"workload": workload, "precision": precision, "variant": variant}
    try:
        line.update(timed())
    except Exception as error:
        line["error"] = f"{type(error).__name__}: {error}".splitlines()[0]
    print(json.dumps(line), flush=True)
