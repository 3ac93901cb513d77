"""The inputs and targets of the model suite. Integer targets are class labels, and others are regressed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

RECURRENT = ((64, 32, 256), (64, 32), 10)
# For each model: the shapes of its input and its target, and the number of classes, or 0 for a regression.
SHAPES = {
    "gpt": ((16, 128), (16, 128), 256),
    "lstm": RECURRENT,
    "lstm-loop": RECURRENT,
    "gru": RECURRENT,
    "gru-loop": RECURRENT,
    "nature-cnn": ((64, 4, 84, 84), (64,), 6),
    "resnet-18": ((16, 3, 224, 224), (16,), 1000),
    "mobilenet-v2": ((32, 3, 96, 96), (32,), 1000),
    "u-net": ((16, 3, 64, 64), (16, 3, 64, 64), 0),
    "deep-mlp": ((256, 256), (256,), 10),
}


def batch_for(model: str) -> tuple[NDArray[Any], NDArray[Any]]:
    inputs, targets, classes = SHAPES[model]
    random = np.random.default_rng(0)
    x = (
        random.integers(classes, size=inputs)
        if model == "gpt"
        else random.standard_normal(inputs, np.float32)
    )
    return x, random.integers(classes, size=targets) if classes else random.standard_normal(
        targets, np.float32
    )
