"""Times ResNet-18's inference on one image, compiled by tachy and exported to ONNX Runtime.

It needs tachy and bench/requirements.txt. The rounds alternate between the two, and the table is Markdown.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import tachy
from timing import BENCH, Results, positive, print_table, repeat

sys.path.append(str(BENCH.parent / "examples" / "python"))

from resnet18 import ResNet18


def median_seconds(run: Callable[[], object]) -> float:
    time.sleep(0.3)  # the other library's threads stop spinning
    times = []
    for _ in range(60):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def inference_round(ours: Callable[[], object], theirs: Callable[[], object]) -> Results:
    own, peer = median_seconds(ours), median_seconds(theirs)
    return {
        "tachy, ms": (own * 1e3, 2),
        "ONNX Runtime, ms": (peer * 1e3, 2),
        "times as fast": (peer / own, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=5)
    args = parser.parse_args()

    model = ResNet18(1000, tachy.Rng(0))
    model.eval()
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    tachy.set_num_threads(args.threads)
    compiled = tachy.compile(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        tachy.export_onnx(model, [image], path)
        session = onnxruntime.InferenceSession(path, options)
    (expected,) = session.run(None, {"input": image})
    np.testing.assert_allclose(compiled(image).numpy(), expected, atol=1e-4 * np.ptp(expected))
    runs = (lambda: compiled(image), lambda: session.run(None, {"input": image}))
    print_table({"resnet-18, a batch of one": repeat(args.rounds, inference_round, *runs)})


if __name__ == "__main__":
    main()
