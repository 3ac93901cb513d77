"""Times one model's training step with Adam, in a process of its own, and prints the figures as JSON.

Usage: time_step.py MODEL THREADS tachy|eager|compiled NCHW|channels-last
"""

import json
import resource
import sys
import time
from collections.abc import Callable

from batches import batch_for

Step = Callable[[], object]


def in_tachy(model: str, threads: int) -> Callable[[], Step]:
    import tachy
    from in_tachy import MODELS, loss_of

    def prepare() -> Step:
        tachy.set_num_threads(threads)
        net = MODELS[model](tachy.Rng(0))
        adam = tachy.nn.Adam(net.parameters())
        x, y = batch_for(model)
        step = tachy.compile(lambda x, y: adam.minimize(loss_of(net(x), y)))
        return lambda: step(x, y)

    return prepare


def in_pytorch(model: str, threads: int, mode: str, layout: str) -> Callable[[], Step]:
    import torch
    from in_pytorch import MODELS, loss_of

    def prepare() -> Step:
        torch.set_num_threads(threads)
        net = MODELS[model]()
        x, y = map(torch.from_numpy, batch_for(model))
        if layout == "channels-last":
            net, x = (each.to(memory_format=torch.channels_last) for each in (net, x))
        adam = torch.optim.Adam(net.parameters(), fused=True)
        forward = torch.compile(lambda x, y: loss_of(net(x), y), disable=mode == "eager")

        def step() -> None:
            adam.zero_grad()
            forward(x, y).backward()
            adam.step()

        return step

    return prepare


def seconds_of(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def main() -> None:
    model, threads, mode, layout = sys.argv[1:]
    prepare = (
        in_tachy(model, int(threads)) if mode == "tachy" else in_pytorch(model, int(threads), mode, layout)
    )
    after_imports = peak_megabytes()
    step = prepare()
    first, later = seconds_of(step), [seconds_of(step) for _ in range(4)]
    while sum(later) < 1.5:
        later.append(seconds_of(step))
    print(json.dumps({"first": first, "step": min(later), "megabytes": peak_megabytes() - after_imports}))


if __name__ == "__main__":
    main()
