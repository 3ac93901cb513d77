"""Times a training step of a Wide ResNet in tachy and in PyTorch's two layouts, for compare.py."""

import random
import tempfile
from pathlib import Path

from timing import BENCH, PINNED_OPENMP, Results, measure_peak, measured, train

# The number of steps to time in tachy and in PyTorch. With -bf16, PyTorch uses autocast.
NETWORKS = {"wrn-16-4": (15, 4), "wrn-16-4-bf16": (15, 4), "wrn-28-10": (3, 2)}


def write_cifar(folder: Path) -> None:
    """Writes 50,000 random images as CIFAR-10's binary batches."""
    rng = random.Random(0)
    for batch in range(1, 6):
        with (folder / f"data_batch_{batch}.bin").open("wb") as file:
            for i in range(10_000):
                file.write(bytes([i % 10]) + rng.randbytes(3072))


def time_step(build: Path, steps: int, options: dict[str, object], *launcher: object) -> tuple[float, float]:
    """tachy's milliseconds per training step on random images, and its peak resident memory in MB."""
    with tempfile.TemporaryDirectory() as data:
        write_cifar(Path(data))
        options = options | {"data": data, "max_steps": steps, "eval_split": "none"}
        summary, megabytes = train(build, "vision", options, *launcher)
    return 1e3 * summary["seconds"]["train"] / steps, megabytes


def network_round(name: str, build: Path, python: Path | None) -> Results:
    steps, peer_steps = NETWORKS[name]
    model = name.removesuffix("-bf16")
    precision = "fp32" if model == name else "bf16"
    results = {"one core's FMA peak, GFLOP/s": (measure_peak(build) / 1e9, 0)}
    ours, megabytes = time_step(build, steps, {"model": model, "precision": precision})
    results["tachy, ms per step"] = (ours, 0)
    results["tachy's peak memory, with 154 MB of images, MB"] = (megabytes, 0)
    if python is not None:
        peer = []
        for layout in ("NCHW", "channels-last"):
            command = [*PINNED_OPENMP, python, BENCH / "peer_wrn.py"]
            seconds, megabytes = measured(*command, model, layout, peer_steps, precision)
            peer.append(1e3 * float(seconds))
            results[f"PyTorch in {layout}, ms per step"] = (peer[-1], 0)
            results[f"PyTorch's peak memory in {layout}, with one batch, MB"] = (megabytes, 0)
        results["times as fast as the faster layout"] = (min(peer) / ours, 2)
    return results
