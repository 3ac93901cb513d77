"""Times a training step of a Wide ResNet in tachy and in PyTorch's two layouts, for compare.py."""

import random
import sys
import tempfile
from pathlib import Path

from timing import BENCH, measure_peak, measured, run_tachy, spread

# The number of steps to time in tachy and in PyTorch. With -bf16, PyTorch uses autocast.
NETWORKS = {"wrn-16-4": (15, 4), "wrn-16-4-bf16": (15, 4), "wrn-28-10": (3, 2)}
LAYOUTS = ("nchw", "nhwc")


def write_cifar(folder: Path) -> None:
    """Writes 50,000 random images as CIFAR-10's binary batches."""
    rng = random.Random(0)
    for batch in range(1, 6):
        with (folder / f"data_batch_{batch}.bin").open("wb") as file:
            for i in range(10_000):
                file.write(bytes([i % 10]) + rng.randbytes(3072))


def compare_network(name: str, rounds: int, build: Path, python: Path | None) -> dict[str, str]:
    steps, peer_steps = NETWORKS[name]
    model = name.removesuffix("-bf16")
    precision = "fp32" if model == name else "bf16"
    peaks, ours, memory, ratios = [], [], [], []
    peer: dict[str, list[float]] = {layout: [] for layout in LAYOUTS}
    peer_memory = []
    with tempfile.TemporaryDirectory() as data:
        write_cifar(Path(data))
        for _ in range(rounds):
            peaks.append(measure_peak(build) / 1e9)
            options = {"model": model, "data": data, "max-steps": steps, "precision": precision}
            summary, megabytes = run_tachy(build, "vision", options, "--eval-split=none", "--device=cpu")
            ours.append(1e3 * summary["seconds"]["train"] / steps)
            memory.append(megabytes)
            if python is not None:
                for layout in LAYOUTS:
                    seconds, megabytes = measured(
                        python, BENCH / "peer_wrn.py", model, layout, peer_steps, precision
                    )
                    peer[layout].append(1e3 * float(seconds))
                    peer_memory.append(megabytes)
                ratios.append(min(times[-1] for times in peer.values()) / ours[-1])
            print(name, ours, peer, file=sys.stderr)
    return {
        "one core's FMA peak, GFLOP/s": spread(peaks, 0),
        "tachy, ms per step": spread(ours, 0),
        "PyTorch in NCHW, ms per step": spread(peer["nchw"], 0),
        "PyTorch with channels last, ms per step": spread(peer["nhwc"], 0),
        "times as fast as the faster layout": spread(ratios, 2),
        "tachy's peak memory, with 154 MB of images, MB": f"{max(memory):,.0f}",
        "PyTorch's peak memory, with one batch, MB": f"{min(peer_memory):,.0f}" if peer_memory else "",
    }
