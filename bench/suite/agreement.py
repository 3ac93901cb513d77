"""Checks a model's compiled loss and gradients against PyTorch's, from the same weights.

Usage: agreement.py MODEL. It prints the relative error against PyTorch in float64. It fails if that is above
both 1e-4 and five times the error of PyTorch's own float32, which a ReLU that flips can make large.
"""

import sys
from typing import Any

import in_pytorch
import in_tachy
import numpy as np
import tachy
import torch
from batches import batch_for
from numpy.typing import NDArray


def main() -> None:
    model = sys.argv[1]
    torch.manual_seed(0)
    theirs, ours = in_pytorch.MODELS[model](), in_tachy.MODELS[model](tachy.Rng(0))
    ours.load_state(theirs.state_dict())
    batch, names = batch_for(model), list(ours.named_parameters())

    @tachy.compile
    def loss_and_gradients(x: tachy.Tensor, y: tachy.Tensor) -> tuple[tachy.Tensor, tachy.Tensor]:
        loss = in_tachy.loss_of(ours(x), y)
        return loss, tachy.concatenate([each.flatten() for each in tachy.grad(loss, ours.parameters())])

    def reference(dtype: torch.dtype) -> list[NDArray[Any]]:
        x, y = (each.to(dtype) if each.is_floating_point() else each for each in map(torch.from_numpy, batch))
        loss = in_pytorch.loss_of(theirs.to(dtype)(x), y)
        gradients = torch.autograd.grad(loss, [theirs.get_parameter(name) for name in names])
        return [loss.detach().numpy(), torch.cat([each.flatten() for each in gradients]).numpy()]

    found = [each.numpy() for each in loss_and_gradients(*batch)]
    single, exact = reference(torch.float32), reference(torch.float64)
    error, peer_error = (
        float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(side, exact, strict=True)]))
        for side in (found, single)
    )
    if not error <= max(1e-4, 5 * peer_error):
        sys.exit(
            f"{model}: the relative error is {error:.1e}, and that of PyTorch's float32 {peer_error:.1e}"
        )
    print(error)


if __name__ == "__main__":
    main()
