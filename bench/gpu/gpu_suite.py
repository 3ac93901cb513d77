"""Checks each model of the suite on a GPU against the CPU, and times its training step.

It prints a line of JSON for each. It needs tachy, and bench/suite on PYTHONPATH.
"""

import argparse
import json
import statistics
import sys
import time

import numpy as np
import tachy
from batches import SHAPES, batch_for
from in_tachy import MODELS, loss_of
from tachy import Tensor, nn

# A ReLU or a maximum that flips on a rounding error moves the gradients of a deep network by this much.
TOLERANCE = 2e-2


def loss_and_gradients(net: nn.Module, x: Tensor, y: Tensor) -> list[Tensor]:
    loss = loss_of(net(x), y)
    return [loss, tachy.concatenate([each.flatten() for each in tachy.grad(loss, net.parameters())])]


def check_and_time(model: str, seconds: float, rows: int | None) -> dict[str, float]:
    net = MODELS[model](tachy.Rng(0))
    batch = [tachy.tensor(each[:rows]) for each in batch_for(model)]
    compiled = tachy.compile(loss_and_gradients)
    expected = [each.numpy() for each in compiled(net, *batch)]
    net.to("cuda")
    x, y = (each.to("cuda") for each in batch)
    found = [each.to("cpu").numpy() for each in compiled(net, x, y)]
    error = np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, expected, strict=True)])
    if not error <= TOLERANCE:
        raise ArithmeticError(f"WRONG: the loss or the gradients differ from the CPU's by {error:.1e}")

    adam = nn.Adam(net.parameters())
    step = tachy.compile(lambda: adam.minimize(loss_of(net(x), y)), recheck=False)

    def milliseconds(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        tachy.synchronize("cuda")
        return 1e3 * (time.perf_counter() - start) / count

    milliseconds(1)
    ms = [milliseconds(1)]
    if (count := int(1e3 * seconds / 5 / ms[0])) > 0:
        ms = [milliseconds(count) for _ in range(5)]
    return {"ms": statistics.median(ms), "low": min(ms), "high": max(ms)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.5, help="how long each model is timed")
    parser.add_argument("--rows", type=int, help="keep only this much of the first axis of a batch")
    parser.add_argument("models", nargs="*", default=list(SHAPES))
    args = parser.parse_args()
    for model in args.models:
        line: dict[str, object] = {"workload": model, "precision": "fp32", "variant": "default"}
        try:
            line.update(check_and_time(model, args.seconds, args.rows))
        except (tachy.Error, ArithmeticError) as error:
            line["error"] = str(error)
            print(f"{model}: {error}", file=sys.stderr)
        print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
