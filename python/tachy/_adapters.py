"""Adapters that present an environment in Python to the C++ training loop."""

from __future__ import annotations

import atexit
import inspect
import json
import math
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from tachy import _env_state
from tachy._core import InputError
from tachy._env_state import Statistics, own_masks_of
from tachy._episodes import Episode, EpisodeTracker
from tachy._goals import Goals
from tachy._masks import masks_from_env
from tachy._plain_data import dump
from tachy._spaces import Floats, action_codec, observation_codec

# The reward, terminated, truncated, and the finished episode to log.
Outcome = tuple[float, bool, bool, Episode | None]


def _describe(value: object) -> str:
    return f"{len(value)} values" if isinstance(value, tuple | list) else f"one {type(value).__name__}"


def _require_reset_signature(env: Any, arguments: Mapping[str, Any]) -> None:
    """Raises InputError if reset() of `env`, or of an environment inside it, does not take its keywords."""
    try:
        inspect.signature(env.reset).bind(**arguments)
    except TypeError as error:
        wanted = "reset(self, *, seed=None, options=None)"
        raise InputError(f"{type(env).__name__}.reset() must be declared as {wanted}: {error}") from error
    except ValueError:  # a method from an extension module may have no signature
        return
    for inner in _env_state.inner_envs(env):
        _require_reset_signature(inner, {"seed": None, "options": None})


def checked_reset(env: Any, **arguments: Any) -> Any:
    """Calls env.reset(), and checks that it follows Gymnasium's API."""
    try:
        result = env.reset(**arguments)
    except TypeError:
        _require_reset_signature(env, arguments)
        raise
    infos = list | tuple | Mapping | None if isinstance(env, VectorEnv) else Mapping | None
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], infos)):
        raise InputError(
            f"env.reset() returned {_describe(result)}; it must return (observation, info), as in Gymnasium"
        )
    return result


def checked_step(env: Any, action: Any) -> Any:
    result = env.step(action)
    if not isinstance(result, tuple | list) or len(result) != 5:
        old = ", as the old Gym did" if isinstance(result, tuple | list) and len(result) == 4 else ""
        raise InputError(
            f"env.step() returned {_describe(result)}{old}; it must return "
            "(observation, reward, terminated, truncated, info)"
        )
    return result


def finite_scalar(value: Any, name: str) -> float:
    """Converts a number or a one-element array from env.step() to a float. `name` is for errors."""
    try:
        number = float(value if isinstance(value, float | int) else np.asarray(value).item())
    except (TypeError, ValueError):
        raise InputError(f"env.step() returned {value!r} as {name}, which must be one number") from None
    if not math.isfinite(number):
        raise InputError(f"env.step() returned {'NaN' if math.isnan(number) else number} as {name}")
    return number


def entry_of(mapping: Any, key: Any) -> Any:
    """mapping[key], or None if it lacks that or is no mapping."""
    return mapping.get(key) if isinstance(mapping, Mapping) else None


def no_id_error(name: str) -> InputError:
    return InputError(f"the agent was trained on {name}, which no id recreates; give the environment as env")


# The adapters that own an environment, which they close at exit at the latest.
_OWNERS: weakref.WeakSet[Adapter] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for adapter in list(_OWNERS):
        adapter.close()


class Adapter(ABC):
    """The Python side of ExternalEnv in rl/envs/external_env.h, which documents the methods. States are JSON.

    C++ reads `observation` after reset() and step(), and writes `action` before step(). With `owns_env`, the
    adapter closes the environment when it is deleted.
    """

    # The number of environments.
    count = 1
    owns_env = uses_masks = False
    # Whether every reset gets a seed, and not only the first.
    seeds_each_reset = False
    # For an evaluation environment: the adapter of the training environment.
    trainer: Adapter | None = None

    def __init__(
        self, env: Any, observation_space: Any, action_space: Any, batch: tuple[int, ...], owns_env: bool
    ) -> None:
        self.observation_space = observation_space
        self.observations, self.actions = observation_codec(observation_space), action_codec(action_space)
        self.observation = np.zeros((*batch, self.observations.size), np.float32)
        self.action = np.zeros((*batch, self.actions.size), np.float32)
        self.env, self.unwrapped, self.owns_env = env, getattr(env, "unwrapped", env), owns_env
        if owns_env:
            _OWNERS.add(self)

    def close(self) -> None:
        if self.owns_env:
            self.owns_env = False
            getattr(self.env, "close", lambda: None)()

    # weakref.finalize would hold the environment, and so keep alive an agent that the environment refers to.
    def __del__(self) -> None:
        self.close()

    @abstractmethod
    def latest_info(self, index: int) -> Any:
        """The info of that environment's latest step."""

    @abstractmethod
    def start_evaluation(self) -> None: ...

    @abstractmethod
    def save_state(self) -> str: ...

    @abstractmethod
    def load_state(self, text: str) -> bool: ...

    def info(self, index: int, name: str, size: int) -> list[float] | None:
        value = entry_of(self.latest_info(index), name)
        if value is None:
            return None
        try:
            values: list[float] = np.asarray(value, np.float32).reshape(size).tolist()
        except (TypeError, ValueError):
            if name == "is_success":  # nothing asked for it, so it must not end a run
                warnings.warn(
                    "info['is_success'] is not one bool, so success_rate leaves it out", stacklevel=1
                )
                return None
            raise InputError(f"info[{name!r}] must be {size} numbers, and is {value!r}") from None
        return values

    def use_masks(self) -> bool:
        self.uses_masks = True
        return _env_state.may_have_masks(self.env)

    @cached_property
    def goals(self) -> Goals:
        return Goals(self.env, self.observation_space, self.observations)

    def prepare_replay(self, text: str) -> bool:
        return False

    def labels(self) -> dict[str, str]:
        spaces = {"observation_parts": self.observations.to_json(), "action_parts": self.actions.to_json()}
        return spaces if self.seeds_each_reset else spaces | {"seeded_resets": "first"}

    def changed_name(self) -> str:
        return ""

    def statistics(self) -> Statistics:
        """The running statistics of the environment's normalizing wrappers."""
        return dict(_env_state.all_statistics(self.env))

    def statistics_text(self) -> str:
        """statistics() as JSON for a model file, or an empty string if there are none."""
        statistics = self.statistics()
        return json.dumps(dump(statistics)) if statistics else ""

    def load_statistics(self, statistics: Statistics, only_if_more_samples: bool = True) -> None:
        """Loads running statistics into the normalising wrappers; by default, those with fewer samples."""
        for name, own in _env_state.all_statistics(self.env):
            _env_state.copy_statistic(own, statistics.get(name), only_if_more_samples)

    def normalize_as_trainer(self) -> None:
        """Starts an evaluation environment's wrappers from the statistics of the training environment."""
        _env_state.clear_discounted_rewards(self.env)
        if self.trainer is not None:
            self.load_statistics(self.trainer.statistics(), only_if_more_samples=False)


class BatchAdapter(Adapter):
    """The Python side of rl::VectorEnv. Its arrays have a row for each environment, and are EnvArrays'."""

    def __init__(
        self, env: Any, observation_space: Any, action_space: Any, count: int, owns_env: bool = False
    ) -> None:
        super().__init__(env, observation_space, action_space, (count,), owns_env)
        self.count = count
        self.rewards = np.zeros(count)
        self.terminated, self.truncated = np.zeros(count, bool), np.zeros(count, bool)
        self.waiting = np.zeros(count, bool)
        # With `uses_masks`, the mask that belongs to each row of `observation`, where there is one.
        self.masks = np.zeros((count, self.actions.mask_size), np.float32)
        self.has_mask = np.zeros(count, bool)

    @abstractmethod
    def reset(self, indices: list[int], seed: int) -> None:
        """Starts the episodes of those environments, or leaves them waiting."""

    @abstractmethod
    def step(self) -> list[Episode | None]:
        """Takes a step, and returns the finished episode to log for each environment."""

    def set_mask(self, index: int, value: Any) -> None:
        self.has_mask[index] = value is not None
        if value is not None:
            self.masks[index] = masks_from_env(self.actions, value)[0]


class EnvAdapter(Adapter):
    """Adapts one gymnasium.Env."""

    is_from_id = is_seeded = in_episode = False
    # The info of the latest reset() or step().
    given_info: Any = None

    def __init__(self, env: Any, owns_env: bool = False) -> None:
        for name in ("observation_space", "action_space", "reset", "step"):
            if getattr(env, name, None) is None:
                raise InputError(f"the environment, a {type(env).__name__}, has no {name}")
        if hasattr(env, "step_wait") or isinstance(env, VectorEnv):
            raise InputError(
                f"a {type(env).__name__} is not supported here; give a gymnasium.Env or a "
                "gymnasium.vector.VectorEnv. The classes of tachy.sb3 take a VecEnv"
            )
        super().__init__(env, env.observation_space, env.action_space, (), owns_env)
        # Whether a resume replays the episode, so that C++ must keep its actions.
        self.needs_replay = _env_state.needs_replay(env)
        self.episodes = EpisodeTracker.of(env)
        # Set if the environment began as its id makes it. Returns a placeholder name once it differs.
        self.name_if_changed: Callable[[Any], str] | None = None
        # The state before the latest reset, from which a replay starts.
        self.start: dict[str, Any] = {}

    def reset(self, seed: int) -> None:
        if self.in_episode:  # the episode was abandoned
            self.episodes.clear()
        if self.needs_replay:
            self.start = self._state(with_settings=False)
            _env_state.renew_box2d_world(self.env)
        observation, self.given_info = checked_reset(
            self.env, seed=seed if self.seeds_each_reset or not self.is_seeded else None
        )
        self.observations.write(observation, self.observation, "reset")
        self.is_seeded = self.in_episode = True

    def step(self) -> Outcome:
        action = self.actions.decode(self.action)
        observation, reward, terminated, truncated, info = checked_step(self.env, action)
        self.given_info = info
        self.observations.write(observation, self.observation, "step")
        reward = finite_scalar(reward, "the reward")
        terminated = bool(finite_scalar(terminated, "terminated"))
        truncated = bool(finite_scalar(truncated, "truncated"))
        self.in_episode = not (terminated or truncated)
        return reward, terminated, truncated, self.episodes.step(reward, terminated, truncated, info)

    def latest_info(self, index: int) -> Any:
        return self.given_info

    @cached_property
    def _own_masks(self) -> Callable[[], Any] | None:
        return own_masks_of(self.env)

    def action_masks(self) -> Floats | None:
        mask = entry_of(self.given_info, "action_mask") if self._own_masks is None else self._own_masks()
        return None if mask is None else masks_from_env(self.actions, mask)

    def changed_name(self) -> str:
        return "" if self.name_if_changed is None else self.name_if_changed(self.env)

    def start_evaluation(self) -> None:
        self.is_seeded = False
        self.episodes.clear()
        self.normalize_as_trainer()

    def save_state(self) -> str:
        state = self._state() | {"seeds_each_reset": self.seeds_each_reset, "in_episode": self.in_episode}
        state |= {"changed_name": self.changed_name(), "statistics": dump(self.statistics())}
        return json.dumps(state | ({"start": self.start} if self.needs_replay and self.in_episode else {}))

    def load_state(self, text: str) -> bool:
        # Without a saved state there is no random generator to continue, so every reset gets a seed.
        state: dict[str, Any] = json.loads(text) if text else {"seeds_each_reset": True}
        if self.is_from_id and state.get("changed_name"):
            raise no_id_error(state["changed_name"])
        self.seeds_each_reset = state.get("seeds_each_reset", False)
        is_exact = "in_episode" in state and self._restore(state)  # a VectorAdapter's state lacks this key
        self.in_episode = is_exact and state["in_episode"]
        if not is_exact:
            self.is_seeded = False
            self.episodes.clear()
        return is_exact

    def prepare_replay(self, text: str) -> bool:
        if not text:  # the seed repeats the episode, unless wrappers have statistics from earlier ones
            return _env_state.may_replay(self.env) and not self.statistics()
        state = json.loads(text)
        start = state.get("start") if state.get("in_episode", True) else state
        if not self.needs_replay or start is None or not _env_state.has_layers(self.env, state["layers"]):
            return False
        self._restore(start)
        return True

    def _state(self, with_settings: bool = True) -> dict[str, Any]:
        layers = _env_state.save(self.env, self.is_seeded, with_settings)
        return {"layers": layers, "episodes": self.episodes.state(), "is_seeded": self.is_seeded}

    def _restore(self, state: dict[str, Any]) -> bool:
        self.is_seeded = state["is_seeded"]
        self.episodes.load_state(state["episodes"])
        return _env_state.restore(self.env, state["layers"]) or not self.is_seeded
