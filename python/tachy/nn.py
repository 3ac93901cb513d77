"""Networks: modules, layers, losses, distributions, optimisers and schedules."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, overload

from tachy import _core
from tachy._core import (
    Adam,
    AdamW,
    BatchNorm,
    BatchRenorm,
    Buffer,
    Categorical,
    Conv1d,
    Conv2d,
    ConvTranspose2d,
    Dropout,
    Embedding,
    GroupNorm,
    Gru,
    InMode,
    LayerNorm,
    Linear,
    Lstm,
    Module,
    Normal,
    Optimizer,
    Parameter,
    RmsNorm,
    RmsProp,
    Sgd,
    SquashedNormal,
    activate,
    binary_cross_entropy_with_logits,
    clip_by_norm,
    clip_by_value,
    cosine_schedule,
    cross_entropy,
    data_parallel,
    global_norm,
    huber_loss,
    initial_bias,
    initial_weights,
    kl_divergence,
    l1_loss,
    linear_schedule,
    mse_loss,
    polyak_update,
    quantile_huber_loss,
    step_schedule,
    with_warmup,
)
from tachy.typing import TensorLike

__all__ = [
    "Adam",
    "AdamW",
    "BatchNorm",
    "BatchRenorm",
    "Buffer",
    "Categorical",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "Dropout",
    "Embedding",
    "GroupNorm",
    "Gru",
    "InMode",
    "LayerNorm",
    "Linear",
    "Lstm",
    "Mlp",
    "Module",
    "Normal",
    "Optimizer",
    "Parameter",
    "RmsNorm",
    "RmsProp",
    "Sample",
    "Sequential",
    "Sgd",
    "SquashedNormal",
    "activate",
    "binary_cross_entropy_with_logits",
    "clip_by_norm",
    "clip_by_value",
    "cosine_schedule",
    "cross_entropy",
    "data_parallel",
    "global_norm",
    "huber_loss",
    "initial_bias",
    "initial_weights",
    "kl_divergence",
    "l1_loss",
    "linear_schedule",
    "mse_loss",
    "polyak_update",
    "quantile_huber_loss",
    "step_schedule",
    "with_warmup",
]


class Sample(NamedTuple):
    """A sample of a SquashedNormal, and the log-probability of each of its elements."""

    value: _core.Tensor
    log_prob: _core.Tensor


class Mlp(Module):
    """Linear layers with the activation between them, and none after the last.

    `sizes` are the input, hidden and output widths. Orthogonal hidden layers get a gain of sqrt(2).
    """

    def __init__(self, sizes: Sequence[int], activation: str, rng: _core.Rng, init: str = "pytorch") -> None:
        super().__init__()
        self.layers = _core.mlp_layers(sizes, activation, rng, init)
        self.activation = activation

    def forward(self, x: TensorLike) -> _core.Tensor:
        """Applies the layers."""
        for layer in self.layers[:-1]:
            x = activate(layer(x), self.activation)
        return self.layers[-1](x)

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"


class Sequential(Module):
    """Applies modules and functions in turn. They are named "0", "1" and so on, as in PyTorch."""

    _length = 0

    def __init__(self, *layers: Callable[..., Any]) -> None:
        super().__init__()
        for layer in layers:
            self.append(layer)

    def forward(self, x: Any) -> Any:
        """Gives each layer the result of the one before."""
        for layer in self:
            x = layer(x)
        return x

    def append(self, layer: Callable[..., Any]) -> None:
        """Adds a module or a function at the end."""
        self._put(self._length, layer)
        self._length += 1

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, str(index)) for index in range(self._length))

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(*list(self)[index])
        return getattr(self, str(self._position(index)))

    def __setitem__(self, index: int, layer: Callable[..., Any]) -> None:
        self._put(self._position(index), layer)

    def __repr__(self) -> str:
        shown = (getattr(x, "__name__", None) or repr(x).replace("\n", "\n  ") for x in self)
        lines = "".join(f"\n  ({index}): {text}" for index, text in enumerate(shown))
        return f"{type(self).__name__}({lines}\n)" if lines else f"{type(self).__name__}()"

    def _position(self, index: int) -> int:
        if not -self._length <= index < self._length:
            raise IndexError(f"Sequential: there is no layer {index} among {self._length}")
        return range(self._length)[index]

    def _put(self, position: int, layer: Callable[..., Any]) -> None:
        if not callable(layer) or isinstance(layer, type):
            raise TypeError(f"Sequential: layer {position} must be a module or a function, not {layer!r}")
        setattr(self, str(position), layer)
