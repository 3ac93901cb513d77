"""Gradients with respect to trees of tensors."""

import functools
import inspect
from collections.abc import Callable, Iterator, ValuesView
from typing import Any, TypeVar, cast

from tachy import _core
from tachy._core import InputError, Tensor
from tachy._tree import flatten, unflatten

Tree = TypeVar("Tree")
Function = TypeVar("Function", bound=Callable[..., Any])


def _tensors_of(tree: Any, caller: str, role: str) -> list[Tensor]:
    """The leaves. An array is refused, since it has no history and its gradient would be zero."""
    leaves = flatten(tree)
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            hint = "; pass its parameters()" if hasattr(leaf, "parameters") else ""
            raise TypeError(f"{caller}: {role} must be made of tensors, not of {type(leaf).__name__}{hint}")
    return leaves


def _as_tree(wrt: Any) -> Any:
    return list(wrt) if isinstance(wrt, Iterator | ValuesView) else wrt


def grad(output: Tensor, wrt: Tree) -> Tree:
    """The gradient of `output`, which has one element, with respect to a tensor, a list or a dict of them.

    The result has the structure of `wrt`, with zeros for a tensor that `output` does not depend on. It can be
    differentiated again.
    """
    if not isinstance(output, Tensor):
        raise TypeError(f"grad: the output must be a tensor, not {type(output).__name__}")
    tree = _as_tree(wrt)
    gradients: Tree = unflatten(tree, _core.flat_grad(output, _tensors_of(tree, "grad", "wrt")))
    return gradients


def vjp(outputs: Any, weights: Any, wrt: Tree) -> Tree:
    """The vector-Jacobian product: the gradient of the sum of outputs[i] * weights[i], for fixed weights."""
    if isinstance(outputs, dict):
        if not isinstance(weights, dict) or weights.keys() != outputs.keys():
            raise InputError("vjp: the weights must have the keys of the outputs")
        weights = {key: weights[key] for key in outputs}
    tree = _as_tree(wrt)
    flat_weights = [weights] if isinstance(outputs, Tensor) else flatten(weights)
    flat = _core.flat_vjp(
        _tensors_of(outputs, "vjp", "the outputs"), flat_weights, _tensors_of(tree, "vjp", "wrt")
    )
    gradients: Tree = unflatten(tree, flat)
    return gradients


class no_grad:
    """A context, or a decorator, in which results on this thread keep no history. That saves memory."""

    def __init__(self) -> None:
        self._before: tuple[bool, ...] = ()

    def __enter__(self) -> None:
        self._before += (_core.exchange_history_enabled(False),)

    def __exit__(self, *error: object) -> None:
        _core.exchange_history_enabled(self._before[-1])
        self._before = self._before[:-1]

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with no_grad():
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                try:
                    with no_grad():  # but not in the caller's code between two items
                        item = resume(value)
                except StopIteration as end:
                    return end.value
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return cast(Function, functools.wraps(function)(wrapper))
