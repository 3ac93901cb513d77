"""Converts values of Gymnasium's spaces to and from the flat float32 rows that the C++ side uses."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tachy._core import InputError

Floats = NDArray[np.float32]


class SpaceMismatch(Exception):
    """A value does not fit its space. The message completes a sentence such as "env.step() returned ..."."""


def _stored(key: Any) -> Any:
    """A Dict's key as a model file stores it: JSON, with tuples for lists. Other types become strings."""
    if isinstance(key, tuple | list):
        return tuple(map(_stored, key))
    if isinstance(key, frozenset):
        return str(sorted(map(str, key)))  # a set's order differs between processes
    return json.loads(json.dumps(key, default=str))


def _entry(value: Any, key: Any) -> Any:
    """value[key], where `key` may be in its stored form."""
    try:
        return value[key]
    except KeyError:
        for other in value if isinstance(value, Mapping) else ():
            if _stored(other) == key:
                return value[other]
        raise


@dataclass(frozen=True)
class Part:
    """A leaf of a nested space: one array of numbers, or of discrete choices."""

    # The Dict keys and Tuple indices that lead to the leaf.
    path: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: str
    # The `n` and `start` of each discrete element. Empty for a Box or a MultiBinary.
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    # The exact bounds of an action. Set only if their float32 roundings lie outside them.
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    def stored(self) -> Part:
        return replace(self, path=_stored(self.path))

    def select(self, value: Any) -> NDArray[Any]:
        """This leaf's array in an observation."""
        try:
            for key in self.path:
                value = _entry(value, key)
        except (KeyError, IndexError, TypeError):
            raise SpaceMismatch(f"an observation without {self.where}") from None
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise SpaceMismatch(f"an observation{self.where} that is not an array: {error}") from None
        if array.dtype.kind not in "biuf":
            raise SpaceMismatch(f"an observation{self.where} that is {type(value).__name__}, and not numbers")
        return array

    @property
    def where(self) -> str:
        return "".join(f"[{key!r}]" for key in self.path)

    def rows(self, value: Any, count: int | None) -> NDArray[Any]:
        """This leaf as [count, elements], with choices counted from 0. Axes of size 1 are ignored."""
        array = self.select(value)
        wanted = self.shape if count is None else (count, *self.shape)
        if array.shape != wanted and [n for n in array.shape if n != 1] != [n for n in wanted if n != 1]:
            raise SpaceMismatch(
                f"an observation{self.where} of shape {array.shape}, and its space has {wanted}"
            )
        array = array.reshape(1 if count is None else count, math.prod(self.shape))
        if not self.counts:
            return array
        choices = array - np.array(self.starts)
        if not ((choices >= 0) & (choices < self.counts) & (choices == np.floor(choices))).all():
            raise SpaceMismatch(
                f"the observation{self.where} {array.squeeze().tolist()}, which is outside its space"
            )
        return np.asarray(choices, np.int64)


@dataclass
class Codec:
    """Flattens values as gymnasium.spaces.flatten does, but a lone Discrete is an index, not one-hot.

    Unlike that function, it handles batches, validates, and is stored in a model file without its space.
    """

    parts: list[Part]
    low: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    high: Floats = field(default_factory=lambda: np.zeros(0, np.float32))

    def __post_init__(self) -> None:
        first = self.parts[0]
        is_leaf = not first.path
        self.choices = first.counts[0] if is_leaf and first.counts and not first.shape else 0
        self.size = 1 if self.choices else sum(sum(p.counts) or math.prod(p.shape) for p in self.parts)
        self._plain_shape = first.shape if is_leaf and not first.counts else None
        self._dtype = np.dtype(first.dtype)

    def outline(self) -> str:
        """Describes the keys, shapes and counts: all that a network's shape depends on."""
        return ", ".join(
            f"{p.where}{list(p.shape)}{f' of {list(p.counts)}' if p.counts else ''}"
            for p in map(Part.stored, self.parts)
        )

    def to_json(self) -> str:
        def fields(part: Part) -> dict[str, Any]:
            return {name: x for name, x in vars(part.stored()).items() if x or name not in ("low", "high")}

        return json.dumps([fields(part) for part in self.parts])

    @classmethod
    def from_json(cls, text: str) -> Codec:
        def part(dtype: str, **lists: list[Any]) -> Part:
            return Part(dtype=dtype, **{name: _stored(values) for name, values in lists.items()})

        return cls([part(**fields) for fields in json.loads(text)])

    def write(self, value: Any, row: Floats, method: str) -> None:
        """Flattens one observation from env.`method`() into `row`."""
        if type(value) is np.ndarray and value.shape == self._plain_shape and value.dtype.kind in "biuf":
            row[:] = value.ravel()
        else:
            row[:] = self.from_env(value, None, method)[0]

    def from_env(self, value: Any, count: int | None, method: str) -> Floats:
        """Like encode(), with errors that name env.`method`()."""
        try:
            return self.encode(value, count)
        except SpaceMismatch as mismatch:
            raise InputError(f"env.{method}() returned {mismatch}") from None

    def encode(self, value: Any, count: int | None) -> Floats:
        """Flattens a batch of `count` observations into rows, or one observation if `count` is None."""
        columns = []
        for part in self.parts:
            rows = part.rows(value, count)
            if part.counts and not self.choices:
                hot = np.zeros((len(rows), sum(part.counts)), np.float32)
                np.put_along_axis(hot, rows + np.cumsum((0, *part.counts[:-1])), 1, axis=1)
                rows = hot
            columns.append(rows)
        return np.ascontiguousarray(np.concatenate(columns, axis=1), dtype=np.float32)

    def count_in(self, value: Any) -> int | None:
        """The size of the batch that `value` is, or None if it is one observation."""
        first = self.parts[0]
        array = first.select(value)
        is_one = (
            array.ndim <= len(first.shape)
            or array.shape[1:] != first.shape
            and array.size == math.prod(first.shape)
        )
        return None if is_one else len(array)

    def decode(self, rows: Floats) -> Any:
        """Converts a row to a new action of the space, or rows to a batch of actions."""
        part = self.parts[0]
        values = rows.reshape(rows.shape[:-1] + part.shape)
        if self.choices:
            return (values.astype(np.int64) + part.starts[0]).astype(self._dtype)[()]
        values = values if self._dtype.kind == "f" else np.rint(values)
        if not part.low:
            return values.astype(self._dtype)
        low, high = (np.array(bound, self._dtype).reshape(part.shape) for bound in (part.low, part.high))
        with np.errstate(invalid="ignore"):  # a cast overflows only where a bound takes its place
            return np.where(values <= low, low, np.where(values >= high, high, values.astype(self._dtype)))


def plain_codec(size: int, choices: int = 0) -> Codec:
    """The codec of a native environment's Box of `size` floats, or its Discrete of `choices`."""
    return Codec([Part((), (), "int64", (choices,), (0,)) if choices else Part((), (size,), "float32")])


def _name(space: object) -> str:
    kind = type(space)
    return kind.__name__ if kind.__module__.startswith("gymnasium.") else f"{kind.__module__}.{kind.__name__}"


def _parts(space: Any, path: tuple[Any, ...]) -> Iterator[Part]:
    from gymnasium import spaces

    if isinstance(space, spaces.Box | spaces.MultiBinary):
        yield Part(path, tuple(map(int, space.shape)), str(space.dtype))
    elif isinstance(space, spaces.Discrete):
        yield Part(path, (), str(space.dtype), (int(space.n),), (int(space.start),))
    elif isinstance(space, spaces.MultiDiscrete):
        counts, starts = (tuple(values.ravel().tolist()) for values in (space.nvec, space.start))
        yield Part(path, tuple(space.shape), str(space.dtype), counts, starts)
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        keys: dict[Any, Any] = {}
        for key, inner in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            if keys.setdefault(_stored(key), key) is not key:
                raise InputError(
                    f"the keys {keys[_stored(key)]!r} and {key!r} of the observation_space would be the same "
                    "in a model file; rename one"
                )
            yield from _parts(inner, (*path, key))
    else:
        place = "".join(f"[{key!r}]" for key in path)
        raise InputError(
            f"cannot train on observation_space{place}, which is a {_name(space)}; tachy takes Gymnasium's "
            "Box, Discrete, MultiDiscrete and MultiBinary, and a Dict or Tuple of those"
        )


def observation_codec(space: Any) -> Codec:
    parts = [part for part in _parts(space, ()) if math.prod(part.shape) > 0]
    if not parts:
        raise InputError(f"cannot train on the observation_space {space}, which is empty")
    codec = Codec(parts)
    codec.high = np.full(codec.size, np.inf, np.float32)
    codec.low = -codec.high
    return codec


def action_codec(space: Any) -> Codec:
    from gymnasium import spaces

    if not isinstance(space, spaces.Box | spaces.Discrete) or math.prod(space.shape or ()) == 0:
        raise InputError(
            f"cannot train on the action_space, which is a {_name(space)}; tachy takes Gymnasium's Box and "
            "Discrete, so wrap the environment in a gymnasium.ActionWrapper that gives one of those"
        )
    codec = Codec(list(_parts(space, ())))
    if isinstance(space, spaces.Box):
        low, high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
        with np.errstate(over="ignore"):
            codec.low, codec.high = low.astype(np.float32), high.astype(np.float32)
        # Rounded inward, so that no action falls outside bounds that float32 cannot hold.
        inner_low = np.where(
            np.isfinite(codec.low) & (codec.low < low), np.nextafter(codec.low, codec.high), codec.low
        )
        codec.high = np.where(
            np.isfinite(codec.high) & (codec.high > high), np.nextafter(codec.high, inner_low), codec.high
        )
        codec.low = inner_low
        # There may be no float32 between the bounds. Python compares its integers with floats exactly.
        ends = (bound.ravel().tolist() for bound in (space.low, codec.low, codec.high, space.high))
        if any(a > b > -math.inf or d < c < math.inf for a, b, c, d in zip(*ends, strict=True)):
            lows, highs = (tuple(np.nan_to_num(bound).ravel().tolist()) for bound in (space.low, space.high))
            codec.parts = [replace(codec.parts[0], low=lows, high=highs)]
    return codec
