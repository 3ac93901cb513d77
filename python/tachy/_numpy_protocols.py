"""What NumPy's functions do with tensors.

A ufunc that tachy has too, as in `array * tensor` or `np.exp(tensor)`, runs tachy's op, so the gradient is
kept. Any other function gets the tensor's values.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tachy import _core
from tachy._core import Tensor
from tachy._tree import flatten, map_leaves

# The method for a tensor on the left, and for one on the right.
_OPERATORS = {
    "add": ("__add__", "__radd__"),
    "subtract": ("__sub__", "__rsub__"),
    "multiply": ("__mul__", "__rmul__"),
    "divide": ("__truediv__", "__rtruediv__"),
    "floor_divide": ("__floordiv__", "__rfloordiv__"),
    "remainder": ("__mod__", "__rmod__"),
    "power": ("__pow__", "__rpow__"),
    "matmul": ("__matmul__", "__rmatmul__"),
    "bitwise_and": ("__and__", "__rand__"),
    "bitwise_or": ("__or__", "__ror__"),
    "bitwise_xor": ("__xor__", "__rxor__"),
    "equal": ("__eq__", "__eq__"),
    "not_equal": ("__ne__", "__ne__"),
    "less": ("__lt__", "__gt__"),
    "less_equal": ("__le__", "__ge__"),
    "greater": ("__gt__", "__lt__"),
    "greater_equal": ("__ge__", "__le__"),
}
_FUNCTIONS = {"absolute": _core.abs, "arctanh": _core.atanh, "rint": _core.round, "negative": Tensor.__neg__}


def _on_values(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if any(isinstance(target, Tensor) for target in flatten(kwargs.get("out"))):
        raise TypeError("NumPy cannot write to a tensor; use assign()")
    args, kwargs = map_leaves(_values_of, (args, kwargs))
    return function(*args, **kwargs)


def _values_of(leaf: Any) -> Any:
    if not isinstance(leaf, Tensor):
        return leaf
    values = np.asarray(leaf)
    values.flags.writeable = False  # a write to the copy, as by np.copyto(), would be lost
    return values


def _array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    name = ufunc.__name__
    if method == "__call__" and not kwargs:
        if name in _OPERATORS:
            side = 0 if inputs[0] is self else 1
            return getattr(self, _OPERATORS[name][side])(inputs[1 - side])
        if (function := _FUNCTIONS.get(name, getattr(_core, name, None))) is not None:
            return function(*inputs)
    return _on_values(getattr(ufunc, method), inputs, kwargs)


def _array_function(
    self: Tensor, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    # The public function would dispatch here again for a tensor in a container other than a list or a tuple.
    return _on_values(getattr(function, "_implementation", function), args, kwargs)


def install() -> None:
    """Adds the protocols' methods to Tensor."""
    Tensor.__array_ufunc__ = _array_ufunc  # type: ignore[attr-defined]
    Tensor.__array_function__ = _array_function  # type: ignore[attr-defined]
