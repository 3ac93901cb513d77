"""Ops with a gradient of the user's own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tachy._core import Tensor, apply_custom_op


@dataclass(frozen=True)
class CustomOp:
    """An op with a user-defined gradient, like PyTorch's autograd.Function. It also works in compile().

    Attributes:
        name: The op's name in errors.
        forward: Takes the list of inputs and returns the outputs, by tachy's ops or host_kernel(). A tensor
            that it captures is a constant to grad(), so pass parameters as inputs.
        gradient: Takes the lists of inputs, outputs and output gradients, and returns a gradient or None for
            each input. Written in differentiable ops, it gives second derivatives too.
    """

    name: str
    forward: Callable[[list[Tensor]], Any]
    gradient: Callable[[list[Tensor], list[Tensor], list[Tensor]], Any] | None = None

    def __call__(self, inputs: Iterable[Any]) -> list[Tensor]:
        """The list of outputs for a list of inputs."""
        return apply_custom_op(self.name, self.forward, self.gradient, inputs)
