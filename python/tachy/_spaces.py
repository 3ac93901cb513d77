"""Converts values of Gymnasium's spaces to and from the flat float32 rows that the C++ side uses."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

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


def entry_at(value: Any, key: Any) -> Any:
    """value[key], where `key` may be in its stored form, or be the name of a part of a tuple from C++."""
    if isinstance(value, tuple | list) and isinstance(key, str) and key.isdecimal():
        key = int(key)
    try:
        return value[key]
    except KeyError:
        for other in value if isinstance(value, Mapping) else ():
            if _stored(other) == key:
                return value[other]
        raise


class StoredKeys(dict[Any, Any]):
    """An action whose keys are from a model file. A key that was stored as a string still finds its entry."""

    def __missing__(self, key: Any) -> Any:
        if _stored(key) not in self:
            raise KeyError(key)
        return self[_stored(key)]


@dataclass(frozen=True)
class Part:
    """A leaf of a nested space: one array of numbers, or of discrete choices."""

    # The Dict keys and Tuple indices that lead to the leaf.
    path: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: str
    # The `n` and `start` of each discrete element. Empty for a Box, and for a MultiBinary observation.
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    # The exact bounds of an action. Set only if their float32 roundings lie outside them.
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    # For an action: the positions in `path` of the indices into a Tuple.
    tuples: tuple[int, ...] = ()

    def stored(self) -> Part:
        return replace(self, path=_stored(self.path))

    def select(self, value: Any) -> NDArray[Any]:
        """This leaf's array in an observation."""
        try:
            for key in self.path:
                value = entry_at(value, key)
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
    def size(self) -> int:
        return math.prod(self.shape)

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

    def action(self, rows: Floats) -> Any:
        """Converts this leaf's floats, with or without a batch axis, to a new value of its space."""
        values, dtype = rows.reshape(rows.shape[:-1] + self.shape), np.dtype(self.dtype)
        if self.counts:
            return (values.astype(np.int64) + np.reshape(self.starts, self.shape)).astype(dtype)[()]
        values = values if dtype.kind == "f" else np.rint(values)
        if not self.low:
            return values.astype(dtype)
        low, high = (np.array(bound, dtype).reshape(self.shape) for bound in (self.low, self.high))
        with np.errstate(invalid="ignore"):  # a cast overflows only where a bound takes its place
            return np.where(values <= low, low, np.where(values >= high, high, values.astype(dtype)))


def nested(leaves: Sequence[tuple[Part, Any]], kind: type[dict[Any, Any]], depth: int = 0) -> Any:
    """The tuples, and the dicts of that `kind`, that hold a value for each part."""
    first = leaves[0][0]
    if len(first.path) == depth:
        return leaves[0][1]
    groups: dict[Any, list[tuple[Part, Any]]] = {}
    for leaf in leaves:
        groups.setdefault(leaf[0].path[depth], []).append(leaf)
    entries = kind((key, nested(group, kind, depth + 1)) for key, group in groups.items())
    return tuple(entries.values()) if depth in first.tuples else entries


class Leaf(NamedTuple):
    """A leaf of an rl::Space. `kind` is "box", "bytes", "discrete" or "multi_discrete"."""

    name: str
    kind: str
    # The shape of a box, or the counts of the choices.
    sizes: Sequence[int]
    low: Sequence[float] = ()
    high: Sequence[float] = ()


@dataclass
class Codec:
    """Flattens observations as gymnasium.spaces.flatten does, but a lone Discrete is an index, not one-hot.

    Unlike that function, it handles batches, validates, and is stored in a model file without its space.
    """

    parts: list[Part]
    # Whether every choice is an index, as in an action.
    has_indices: bool = False
    # What the C++ side takes the space to be. A stored codec has none.
    leaves: list[Leaf] = field(default_factory=list)
    # The Gymnasium space that it was made from.
    space: Any = None

    def __post_init__(self) -> None:
        first = self.parts[0]
        is_leaf = not first.path
        self.choices = first.counts[0] if is_leaf and first.counts and not first.shape else 0
        self.is_one_hot = not (self.choices or self.has_indices)
        self.sizes = [(self.is_one_hot and sum(part.counts)) or part.size for part in self.parts]
        self.size = sum(self.sizes)
        self.mask_size = sum(sum(part.counts) for part in self.parts)
        self._plain_shape = first.shape if is_leaf and not first.counts else None

    def outline(self) -> str:
        """Describes the keys, shapes and counts: all that a network's shape depends on."""
        return ", ".join(
            f"{p.where}{list(p.shape)}{f' of {list(p.counts)}' if p.counts else ''}"
            for p in map(Part.stored, self.parts)
        )

    def to_json(self) -> str:
        def fields(part: Part) -> dict[str, Any]:
            return {
                name: x
                for name, x in vars(part.stored()).items()
                if x or name not in ("low", "high", "tuples")
            }

        return json.dumps([fields(part) for part in self.parts])

    @classmethod
    def from_json(cls, text: str, has_indices: bool = False) -> Codec:
        def part(dtype: str, **lists: list[Any]) -> Part:
            return Part(dtype=dtype, **{name: _stored(values) for name, values in lists.items()})

        return cls([part(**fields) for fields in json.loads(text)], has_indices)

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
            if part.counts and self.is_one_hot:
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
        if not self.parts[0].path:
            return self.parts[0].action(rows)
        pieces = np.split(rows, np.cumsum(self.sizes[:-1]), axis=-1)
        values = [(part, part.action(piece)) for part, piece in zip(self.parts, pieces, strict=True)]
        return nested(values, dict if self.leaves else StoredKeys)


def paths_of(names: Sequence[str]) -> list[tuple[str, ...]]:
    """The keys that lead to each leaf of a C++ space."""
    # Where one name continues another, as "a.b" does "a", the dots cannot stand for nested dicts.
    is_nested = not any(name.startswith(f"{other}.") for name in names for other in names)
    return [() if not name else tuple(name.split(".")) if is_nested else (name,) for name in names]


def codec_of_leaves(leaves: Sequence[tuple[str, str, Sequence[int]]]) -> Codec:
    """The codec of a C++ space, from the name, kind and sizes of each Leaf. Its choices are indices."""
    parts = []
    for path, (_, kind, sizes) in zip(paths_of([name for name, _, _ in leaves]), leaves, strict=True):
        if kind in ("box", "bytes"):
            parts.append(Part(path, tuple(sizes), "float32" if kind == "box" else "uint8"))
        else:
            shape = () if kind == "discrete" else (len(sizes),)
            parts.append(Part(path, shape, "int64", tuple(sizes), (0,) * len(sizes)))
    return Codec(parts, has_indices=True)


def _name(space: object) -> str:
    kind = type(space)
    return kind.__name__ if kind.__module__.startswith("gymnasium.") else f"{kind.__module__}.{kind.__name__}"


def _remedy_for(space: object) -> str:
    """How to drop a part of an observation that is not numbers."""
    if type(space).__module__.startswith("minigrid."):
        return ". Wrap the task in minigrid.wrappers.ImgObsWrapper, or give its id"
    return ". gymnasium.wrappers.FilterObservation can drop that part"


def _leaf_spaces(space: Any, role: str, within: Part) -> Iterator[tuple[Part, Any]]:
    """Each leaf that holds a number, with its space. `role` is "observation" or "action"."""
    from gymnasium import spaces

    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys: dict[Any, Any] = {}
        if role == "action" and not space.spaces:
            raise InputError(f"cannot train on action_space{within.where}, which is empty")
        if isinstance(space, spaces.Tuple) and role == "action":
            within = replace(within, tuples=(*within.tuples, len(within.path)))
        for key, inner in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            if keys.setdefault(_stored(key), key) is not key:
                raise InputError(
                    f"the keys {keys[_stored(key)]!r} and {key!r} of the {role}_space would be the same "
                    "in a model file; rename one"
                )
            yield from _leaf_spaces(inner, role, replace(within, path=(*within.path, key)))
        return
    if not isinstance(space, spaces.Box | spaces.MultiBinary | spaces.Discrete | spaces.MultiDiscrete):
        raise InputError(
            f"cannot train on {role}_space{within.where}, which is a {_name(space)}; tachy takes Gymnasium's "
            "Box, Discrete, MultiDiscrete and MultiBinary, and a Dict or Tuple of those"
            + (_remedy_for(space) if within.path and role == "observation" else "")
        )
    part = replace(within, shape=tuple(map(int, space.shape or ())), dtype=str(space.dtype))
    if isinstance(space, spaces.Discrete):
        part = replace(part, counts=(int(space.n),), starts=(int(space.start),))
    elif isinstance(space, spaces.MultiDiscrete):
        part = replace(
            part, counts=tuple(space.nvec.ravel().tolist()), starts=tuple(space.start.ravel().tolist())
        )
    elif isinstance(space, spaces.MultiBinary) and role == "action":
        part = replace(part, counts=(2,) * part.size, starts=(0,) * part.size)
    if part.size > 0:
        yield part, space
    elif role == "action":
        raise InputError(f"cannot train on action_space{within.where}, which is empty")


def _leaf_names(parts: Sequence[Part]) -> list[str]:
    """Each part's keys, joined by dots; or their positions, if those names are not distinct."""
    names = [".".join(map(str, part.stored().path)) for part in parts]
    is_whole = not parts[0].path
    return (
        names
        if is_whole or (all(names) and len(set(names)) == len(names))
        else list(map(str, range(len(names))))
    )


def _codec(space: Any, role: str) -> tuple[Codec, list[Any]]:
    found = list(_leaf_spaces(space, role, Part((), (), "")))
    if not found:
        raise InputError(f"cannot train on the {role}_space {space}, which is empty")
    return Codec([part for part, _ in found], role == "action", space=space), [leaf for _, leaf in found]


def observation_codec(space: Any) -> Codec:
    codec, spaces = _codec(space, "observation")
    for name, part, size, leaf in zip(
        _leaf_names(codec.parts), codec.parts, codec.sizes, spaces, strict=True
    ):
        if codec.choices:
            codec.leaves.append(Leaf(name, "discrete", part.counts))
        elif part.dtype == "uint8" and not part.counts:
            codec.leaves.append(Leaf(name, "bytes", part.shape, high=[max(int(leaf.high.max()), 1)]))
        else:
            codec.leaves.append(Leaf(name, "box", (size,) if part.counts or not part.shape else part.shape))
    return codec


def _inner_bounds(space: Any) -> tuple[Floats, Floats]:
    """A Box's bounds, rounded inward so that no action falls outside bounds that float32 cannot hold."""
    exact_low, exact_high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
    with np.errstate(over="ignore"):
        low, high = exact_low.astype(np.float32), exact_high.astype(np.float32)
    low = np.where(np.isfinite(low) & (low < exact_low), np.nextafter(low, high), low)
    return low, np.where(np.isfinite(high) & (high > exact_high), np.nextafter(high, low), high)


def action_codec(space: Any) -> Codec:
    codec, spaces = _codec(space, "action")
    for i, (name, part, leaf) in enumerate(zip(_leaf_names(codec.parts), codec.parts, spaces, strict=True)):
        if part.counts:
            codec.leaves.append(Leaf(name, "multi_discrete" if part.shape else "discrete", part.counts))
            continue
        low, high = _inner_bounds(leaf)
        codec.leaves.append(Leaf(name, "box", (part.size,), low.tolist(), high.tolist()))
        # There may be no float32 between the bounds. Python compares its integers with floats exactly.
        ends = (bound.ravel().tolist() for bound in (leaf.low, low, high, leaf.high))
        if any(a > b > -math.inf or d < c < math.inf for a, b, c, d in zip(*ends, strict=True)):
            lows, highs = (tuple(np.nan_to_num(bound).ravel().tolist()) for bound in (leaf.low, leaf.high))
            codec.parts[i] = replace(part, low=lows, high=highs)
    return codec
