"""Compares two pretrained models, as examples/python writes them, with PyTorch's logits.

It downloads their weights from the Hugging Face Hub, and needs tachy and bench/requirements.txt.
"""

import runpy
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tachy
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "python"
TOLERANCE = 1e-4


def compare(name: str, example: str, reference: Callable[[Any], Any], inputs: NDArray[Any]) -> float:
    """Prints each way's greatest difference from PyTorch, over the range of the logits. Returns the worst."""
    model = runpy.run_path(str(EXAMPLES / example))["load"](hf_hub_download(name, "model.safetensors"))
    with torch.no_grad():
        expected = reference(torch.from_numpy(inputs)).numpy()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        tachy.export_onnx(model, [inputs[:1]], path)
        (exported,) = onnxruntime.InferenceSession(path).run(None, {"input": inputs})
    ways = [model(inputs).numpy(), tachy.compile(model)(inputs).numpy(), exported]
    errors = [float(np.abs(logits - expected).max() / np.ptp(expected)) for logits in ways]
    print("|", " | ".join([name, *(f"{error:.1e}" for error in errors)]), "|")
    return float(np.max(errors))


def main() -> None:
    random = np.random.default_rng(0)
    resnet = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    gpt2 = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    print(
        "| | eager | compiled | ONNX Runtime, exported at a batch of 1 and run at 3 |\n" + "| --- " * 4 + "|"
    )
    errors = [
        compare(
            "timm/resnet18.a1_in1k",
            "resnet18.py",
            resnet,
            random.standard_normal((3, 3, 224, 224), np.float32),
        ),
        compare(
            "distilbert/distilgpt2", "gpt2.py", lambda x: gpt2(x).logits, random.integers(50257, size=(3, 32))
        ),
    ]
    if not all(error <= TOLERANCE for error in errors):
        sys.exit(f"a difference is above {TOLERANCE}")


if __name__ == "__main__":
    main()
