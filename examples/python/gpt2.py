"""GPT-2 as a function of its published tensors. Usage: gpt2.py model.safetensors out.onnx

The weights of distilbert/distilgpt2 and openai-community/gpt2, on the Hugging Face Hub, load as they are.
"""

import math
import sys
from collections.abc import Callable

import tachy
from tachy import Tensor

HEAD_SIZE = 64


def tanh_gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + tachy.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def load(path: str) -> Callable[[Tensor], Tensor]:
    """The model: from tokens of [batch, length] to logits of [batch, length, vocabulary]."""
    weights = {name.removeprefix("transformer."): x for name, x in tachy.load_safetensors(path).items()}
    layers = sum(name.endswith("ln_1.weight") for name in weights)

    def linear(name: str, x: Tensor) -> Tensor:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name: str, x: Tensor) -> Tensor:
        return tachy.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def block(name: str, x: Tensor) -> Tensor:
        batch, length, _ = x.shape
        qkv = linear(f"{name}.attn.c_attn", norm(f"{name}.ln_1", x)).reshape(batch, length, 3, -1, HEAD_SIZE)
        q, k, v = tachy.unbind(qkv.permute(2, 0, 3, 1, 4), 0)
        x = x + linear(
            f"{name}.attn.c_proj", tachy.attention(q, k, v, causal=True).transpose(1, 2).flatten(2)
        )
        return x + linear(
            f"{name}.mlp.c_proj", tanh_gelu(linear(f"{name}.mlp.c_fc", norm(f"{name}.ln_2", x)))
        )

    def model(tokens: Tensor) -> Tensor:
        x = weights["wte.weight"][tokens] + weights["wpe.weight"][: tokens.shape[1]]
        for layer in range(layers):
            x = block(f"h.{layer}", x)
        return norm("ln_f", x) @ weights["wte.weight"].T

    return model


if __name__ == "__main__":
    tachy.export_onnx(load(sys.argv[1]), [tachy.zeros([1, 128], tachy.int64)], sys.argv[2])
