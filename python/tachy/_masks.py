"""Flattens action masks, as sb3-contrib or Gymnasium's Space.sample() takes them, into rows of 0 and 1."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tachy._core import InputError
from tachy._spaces import Codec, Floats, Part, SpaceMismatch, entry_at


def _numbers(value: Any) -> NDArray[Any] | None:
    """`value` as one array of numbers, unless it has a structure: a dict, or a tuple of more than numbers."""
    if isinstance(value, Mapping) or (isinstance(value, tuple) and not all(map(np.isscalar, value))):
        return None
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _rows(value: Any, count: int | None, size: int) -> NDArray[Any] | None:
    """`value` as [count, size], if it is an array of that many numbers whose first axis is the batch."""
    array = _numbers(value)
    if array is None or array.size != (count or 1) * size:
        return None
    return array.reshape(-1, size) if count in (None, 1) or array.shape[:1] == (count,) else None


def _elements(value: Any) -> Iterator[Any]:
    """The masks of a MultiDiscrete's elements, from tuples that are nested like its axes."""
    if isinstance(value, tuple | list) and _numbers(value) is None:
        for inner in value:
            yield from _elements(inner)
    else:
        yield value


def _pieces(part: Part, value: Any, count: int | None) -> list[NDArray[Any] | None]:
    """The columns for one leaf, from the mask of the whole space. None stands for one that does not fit."""
    for key in part.path:
        value = None if value is None else entry_at(value, key)
    if value is None:
        return [np.ones((count or 1, sum(part.counts)))]
    if (rows := _rows(value, count, sum(part.counts))) is not None:
        return [rows]
    # Gymnasium's mask for a MultiBinary has an integer for each bit: its forced value, or 2 for either.
    bits = _rows(value, count, part.size) if part.dtype == "int8" and set(part.counts) == {2} else None
    if bits is not None and bits.dtype.kind in "iu" and np.isin(bits, (0, 1, 2)).all():
        return [np.stack([bits != 1, bits != 0], axis=-1).reshape(len(bits), -1)]
    return [
        np.ones((count or 1, size)) if each is None else _rows(each, count, size)
        for each, size in zip(_elements(value), part.counts, strict=True)
    ]


def _read(codec: Codec, value: Any, count: int | None) -> NDArray[Any] | None:
    """Reads a flat or a nested mask, each of whose arrays has the batch axis."""
    if value is None or (rows := _rows(value, count, codec.mask_size)) is not None:
        return None if value is None else rows
    try:
        pieces = [piece for part in codec.parts if part.counts for piece in _pieces(part, value, count)]
    except (KeyError, IndexError, TypeError, ValueError):
        return None
    fitting = [piece for piece in pieces if piece is not None]
    return np.concatenate(fitting, axis=1) if len(fitting) == len(pieces) else None


def _read_each(codec: Codec, value: Any, count: int) -> NDArray[Any] | None:
    """Reads a sequence with a mask for each observation, such as VectorEnv.call("action_masks") gives."""
    is_objects = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    if not (isinstance(value, tuple | list) or is_objects) or len(value) != count:
        return None
    rows = [row for each in value if (row := _read(codec, each, None)) is not None]
    return np.concatenate(rows) if len(rows) == count else None


def flat_masks(codec: Codec, value: Any, count: int | None = None) -> Floats:
    """The rows for a batch of `count` masks, or the row for one mask if `count` is None."""
    rows = _read(codec, value, count)
    if count is not None and (each := _read_each(codec, value, count)) is not None:
        if rows is not None and not np.array_equal(rows, each):
            raise SpaceMismatch(
                "action masks that could be one for each observation or one for each part of the action; "
                f"give one array of shape ({count}, {codec.mask_size})"
            )
        rows = each
    if rows is None or not ((rows == 0) | (rows == 1)).all():
        for_each = "" if count is None else f" for each of {count} observations"
        raise SpaceMismatch(
            f"an action mask that is not {codec.mask_size} bools{for_each}: {reprlib.repr(value)}"
        )
    return np.ascontiguousarray(rows, np.float32)


def masks_from_env(codec: Codec, value: Any, count: int | None = None) -> Floats:
    """Like flat_masks(), with an error that names the environment."""
    try:
        return flat_masks(codec, value, count)
    except SpaceMismatch as mismatch:
        raise InputError(f"the environment gave {mismatch}") from None
