"""The Gymnasium space that the maker of an encoder gets, and observations in the structure of that space."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tachy import _core
from tachy._core import InputError, Tensor
from tachy._spaces import _stored, paths_of

AnySpace = spaces.Space[Any]


def _leaf_of(native: _core.Space) -> AnySpace:
    if native.kind == "discrete":
        return spaces.Discrete(native.count)
    if native.kind == "multi_discrete":
        return spaces.MultiDiscrete(native.counts)
    if native.kind == "multi_binary":
        return spaces.MultiBinary(native.size)
    dtype: Any = np.uint8 if native.kind == "bytes" else np.float32
    low, high = (bound.numpy().reshape(native.shape).astype(dtype) for bound in (native.low, native.high))
    return spaces.Box(low, high, dtype=dtype)


def _nested(leaves: list[tuple[tuple[str, ...], AnySpace]]) -> AnySpace:
    if not leaves[0][0]:
        return leaves[0][1]
    keys = list(dict.fromkeys(path[0] for path, _ in leaves))
    inner = [_nested([(path[1:], leaf) for path, leaf in leaves if path[0] == key]) for key in keys]
    is_tuple = keys == list(map(str, range(len(keys))))
    return spaces.Tuple(inner) if is_tuple else spaces.Dict(list(zip(keys, inner, strict=True)))


def from_native(native: _core.Space) -> AnySpace:
    paths = paths_of([name for name, _, _ in native.leaves()])
    return _nested(
        [(path, _leaf_of(leaf)) for path, (_, _, leaf) in zip(paths, native.leaves(), strict=True)]
    )


def _described(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"dict": [[_stored(key), _described(inner)] for key, inner in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [_described(inner) for inner in space.spaces]}
    if isinstance(space, spaces.Discrete):
        return {"n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"nvec": space.nvec.tolist(), "start": space.start.tolist(), "dtype": str(space.dtype)}
    shape = list(map(int, space.shape))
    if isinstance(space, spaces.MultiBinary):
        return {"bits": shape}
    # A bound that is the same everywhere is stored once.
    low, high = ((x.flat[0] if len(np.unique(x)) == 1 else x).tolist() for x in (space.low, space.high))
    return {"shape": shape, "dtype": str(space.dtype), "low": low, "high": high}


def to_json(space: AnySpace) -> str:
    return json.dumps(_described(space), separators=(",", ":"))


def _rebuilt(fields: Any, most: int) -> AnySpace:
    if "dict" in fields:
        return spaces.Dict([(_stored(key), _rebuilt(inner, most)) for key, inner in fields["dict"]])
    if "tuple" in fields:
        return spaces.Tuple([_rebuilt(inner, most) for inner in fields["tuple"]])
    if "n" in fields:
        return spaces.Discrete(fields["n"], start=fields["start"])
    if "nvec" in fields:
        return spaces.MultiDiscrete(fields["nvec"], fields["dtype"], start=fields["start"])
    shape = fields["bits" if "bits" in fields else "shape"]
    if math.prod(map(int, shape)) > most:
        raise ValueError(f"the shape {shape} is too large")
    if "bits" in fields:
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    low, high = (np.full(shape, fields[bound], fields["dtype"]) for bound in ("low", "high"))
    return spaces.Box(low, high, tuple(shape), fields["dtype"])


def from_json(text: str, native: _core.Space) -> AnySpace:
    """The inverse of to_json(), for a model whose observations are `native`."""
    try:
        space = _rebuilt(json.loads(text), native.size)
        if spaces.flatdim(space) != sum(spaces.flatdim(_leaf_of(leaf)) for _, _, leaf in native.leaves()):
            raise ValueError(f"it does not describe {native}")
    except (AssertionError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"the model's encoder_space is damaged: {error}") from None
    return space


def _arranged(space: Any, leaves: Iterator[Tensor], batch: Tensor) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _arranged(inner, leaves, batch) for key, inner in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_arranged(inner, leaves, batch) for inner in space.spaces)
    if 0 in space.shape:  # the row has no leaf for it
        return _core.zeros((batch.shape[0], *space.shape), device=batch.device)
    leaf = next(leaves)
    is_one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return leaf if is_one_hot or leaf.shape[1:] == space.shape else leaf.reshape((-1, *space.shape))


def arranged(space: AnySpace, leaves: Sequence[Tensor]) -> Any:
    """The leaves of a batch of observations, in the dicts, tuples and shapes of their space."""
    return _arranged(space, iter(leaves), leaves[0])
