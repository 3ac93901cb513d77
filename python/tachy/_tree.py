"""Trees: values nested in tuples, lists, dicts and named tuples. Anything else is a leaf."""

from collections.abc import Callable, Iterable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of the same structure, with `function` applied to each leaf in order."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [map_leaves(function, item) for item in tree]
    if isinstance(tree, tuple):
        items = [map_leaves(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)
    return function(tree)


def flatten(tree: Any) -> list[Any]:
    """The leaves in order."""
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return leaves


def unflatten(like: Any, leaves: Iterable[Any]) -> Any:
    """A tree with the structure of `like` and the given leaves."""
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), like)
