"""Calls a goal environment's compute_reward() and compute_terminated() on rows, for hindsight replay."""

from __future__ import annotations

import contextlib
import reprlib
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv
from numpy.typing import NDArray

from tachy import _env_state
from tachy._core import InputError
from tachy._spaces import Codec, Floats

KEYS = ("achieved_goal", "desired_goal")


class ReadsInfo(BaseException):
    """Not an Exception, so that a function which would fall back on a default does not catch it."""


class UnknownInfo(dict[str, Any]):
    """Stands for the info of a step, which the buffer does not keep. Reading it raises ReadsInfo."""

    def _read(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ReadsInfo

    __getitem__ = __contains__ = __iter__ = __len__ = get = keys = values = items = pop = copy = _read


def _at(goals: Any, index: int | list[int]) -> Any:
    """The same dicts and tuples, with that index into each array."""
    if isinstance(goals, np.ndarray):
        return goals[index]
    if isinstance(goals, dict):
        return {key: _at(inner, index) for key, inner in goals.items()}
    return tuple(_at(inner, index) for inner in goals)


def _numbers(name: str, result: Any, count: int) -> Floats:
    with contextlib.suppress(TypeError, ValueError):
        array = np.asarray(result)
        if array.dtype.kind in "biuf" and array.size == count and array.shape[:1] in ((), (count,)):
            return array.astype(np.float32).ravel()
    raise InputError(
        f"{name}() must return one number for each goal, and for {count} gave {reprlib.repr(result)}"
    )


class Goals:
    """The functions of the outermost layer that has them, in `env` or in its first sub-environment."""

    # For an AsyncVectorEnv: one more of its environments, in this process. Its workers can be called only all
    # together, and an exception ends them.
    local: Any = None

    def __init__(self, env: Any, space: Any, codec: Codec) -> None:
        self.env, self.space, self.codec = env, space, codec
        self.functions: dict[str, Any] = {}
        # By name, once it is known.
        self.takes_batches: dict[str, bool] = {}

    def __del__(self) -> None:
        if self.local is not None:
            self.local.close()

    def _layers(self, env: Any) -> Iterator[Any]:
        layers = _env_state.layers_of(env)
        yield from layers
        if isinstance(layers[-1], AsyncVectorEnv):
            if self.local is None:
                self.local = layers[-1].env_fns[-1]()
                self.local.unwrapped.reset(seed=0)
            yield from self._layers(self.local)
        for inner in _env_state.inner_envs(layers[-1])[:1]:
            yield from self._layers(inner)

    def _decode(self, key: str, floats: bytes, count: int) -> Any:
        """`count` values of the space's entry `key`, with its shapes and types after a batch axis."""
        rows, first, leaves = np.frombuffer(floats, np.float32).reshape(count, -1), 0, {}
        for part, size in zip(self.codec.parts, self.codec.sizes, strict=True):
            if part.path[0] != key:
                continue
            values: NDArray[Any] = rows[:, first : first + size]
            first += size
            if part.counts and self.codec.is_one_hot:
                values = np.nonzero(values)[1].reshape(count, -1) - np.cumsum((0, *part.counts[:-1]))
            if part.counts:
                values = values.astype(np.int64) + part.starts
            leaves[part.path] = values.reshape(count, *part.shape).astype(part.dtype)

        def build(space: Any, path: tuple[Any, ...]) -> Any:
            if path in leaves:
                return leaves[path]
            if isinstance(space, spaces.Dict):
                return {name: build(inner, (*path, name)) for name, inner in space.spaces.items()}
            if isinstance(space, spaces.Tuple):
                return tuple(build(inner, (*path, i)) for i, inner in enumerate(space.spaces))
            return np.zeros((count, *space.shape), space.dtype)  # an empty Box

        return build(self.space[key], (key,))

    def _for_batch(self, name: str, goals: list[Any], count: int) -> Floats:
        return _numbers(name, self.functions[name](*goals, np.full(count, UnknownInfo(), object)), count)

    def _for_each(self, name: str, goals: list[Any], count: int) -> Floats:
        function, info, (achieved, desired) = self.functions[name], UnknownInfo(), goals
        results = [function(_at(achieved, i), _at(desired, i), info) for i in range(count)]
        return _numbers(name, results, count)

    def _takes_batches(self, name: str, goals: list[Any]) -> bool:
        """It tries two sizes, since a function of one goal may give as many numbers as a batch has rows."""
        try:
            for count in (2, 3):
                self._for_batch(name, [_at(goal, [0] * count) for goal in goals], count)
        except NotImplementedError:
            raise
        except Exception:  # whatever is wrong for single goals too is raised by their calls
            return False
        return True

    def ask(self, name: str, achieved: bytes, desired: bytes, count: int) -> Floats | None:
        """The function `name` of `count` rows of float32, or None if the environment lacks it."""
        if name not in self.functions:
            self.functions[name] = next(
                (getattr(layer, name) for layer in self._layers(self.env) if hasattr(layer, name)), None
            )
        if self.functions[name] is None:
            return None
        if count == 0:
            return np.zeros(0, np.float32)
        goals = [
            self._decode(key, floats, count) for key, floats in zip(KEYS, (achieved, desired), strict=True)
        ]
        try:
            if name not in self.takes_batches:
                self.takes_batches[name] = self._takes_batches(name, goals)
            return (self._for_batch if self.takes_batches[name] else self._for_each)(name, goals, count)
        except NotImplementedError:
            if name == "compute_reward":
                raise InputError(
                    "replay='her' needs the environment's compute_reward(), which is not implemented"
                ) from None
            self.functions[name] = None  # Gymnasium-Robotics' GoalEnv declares it so
            return None
        except ReadsInfo:
            raise InputError(
                f"the environment's {name}() reads info, which hindsight replay does not keep; put what it "
                "needs into achieved_goal and desired_goal"
            ) from None
