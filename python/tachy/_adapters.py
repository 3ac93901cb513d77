"""Adapters that present a Gymnasium environment to the C++ training loop."""

from __future__ import annotations

import atexit
import inspect
import json
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import NormalizeReward

from tachy import _env_state
from tachy._core import InputError
from tachy._env_state import Statistics
from tachy._episodes import Episode, EpisodeTracker
from tachy._goals import Goals
from tachy._plain_data import dump
from tachy._spaces import Codec, Floats, SpaceMismatch, action_codec, observation_codec

# The reward, terminated, truncated, whether the step was an autoreset, and the finished episode to log.
Outcome = tuple[float, bool, bool, bool, Episode | None]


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


def no_id_error(name: str) -> InputError:
    return InputError(f"the agent was trained on {name}, which no id recreates; give the environment as env")


class Adapter(ABC):
    """The Python side of ExternalEnv in rl/envs/external_env.h, which documents the methods. States are JSON.

    C++ reads `observation` after reset() and step(), and writes `action` before step().
    """

    # The Gymnasium environment. None for a SubEnvAdapter.
    env: Any = None
    is_sub_env = False
    # Whether a resume replays the episode, so that C++ must keep its actions.
    needs_replay = False
    # Whether every reset gets a seed, and not only the first.
    seeds_each_reset = False
    # For an evaluation environment: the adapter of the training environment.
    trainer: Adapter | None = None
    # The info of the latest reset() or step().
    latest_info: Any = None

    def __init__(self, observations: Codec, actions: Codec, observation: Floats, action: Floats) -> None:
        self.observations, self.actions = observations, actions
        self.observation, self.action = observation, action

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def step(self) -> Outcome: ...

    @abstractmethod
    def load_state(self, text: str) -> bool: ...

    def info(self, name: str, size: int) -> list[float] | None:
        value = self.latest_info.get(name) if isinstance(self.latest_info, Mapping) else None
        if value is None:
            return None
        try:
            return np.asarray(value, np.float32).reshape(size).tolist()
        except (TypeError, ValueError):
            raise InputError(f"info[{name!r}] must be {size} numbers, and is {value!r}") from None

    def action_masks(self) -> Floats | None:
        mask = self.latest_mask()
        try:
            return None if mask is None else self.actions.masks(mask, None)[0]
        except SpaceMismatch as mismatch:
            raise InputError(f"the environment gave {mismatch}") from None

    def latest_mask(self) -> Any:
        return self.latest_info.get("action_mask") if isinstance(self.latest_info, Mapping) else None

    @cached_property
    def goals(self) -> Goals:
        return Goals(self.env, self.observations)

    def save_state(self) -> str:
        return ""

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

    def load_statistics(self, statistics: Statistics) -> None:
        """Loads saved running statistics into each normalising wrapper that has seen fewer samples."""
        for name, own in _env_state.all_statistics(self.env):
            _env_state.copy_statistic(own, statistics.get(name))


# The adapters that own an environment, which they close at exit at the latest.
_OWNERS: weakref.WeakSet[EnvAdapter] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for adapter in list(_OWNERS):
        adapter.close()


class EnvAdapter(Adapter):
    """Adapts one gymnasium.Env. With `owns_env`, it closes the environment when it is deleted."""

    owns_env = is_from_id = is_seeded = in_episode = False

    def __init__(self, env: Any, owns_env: bool = False) -> None:
        for name in ("observation_space", "action_space", "reset", "step"):
            if getattr(env, name, None) is None:
                raise InputError(f"the environment, a {type(env).__name__}, has no {name}")
        if hasattr(env, "step_wait") or isinstance(env, VectorEnv):
            raise InputError(
                f"a {type(env).__name__} is not supported here; give a gymnasium.Env, or for training a "
                "gymnasium.vector.VectorEnv"
            )
        observations, actions = observation_codec(env.observation_space), action_codec(env.action_space)
        super().__init__(
            observations, actions, np.zeros(observations.size, np.float32), np.zeros(actions.size, np.float32)
        )
        self.env, self.unwrapped, self.owns_env = env, getattr(env, "unwrapped", env), owns_env
        self.needs_replay = _env_state.needs_replay(env)
        self.episodes = EpisodeTracker.of(env)
        # Set if the environment began as its id makes it. Returns a placeholder name once it differs.
        self.name_if_changed: Callable[[Any], str] | None = None
        # The state before the latest reset, from which a replay starts.
        self.start: dict[str, Any] = {}
        if owns_env:
            _OWNERS.add(self)

    def close(self) -> None:
        if self.owns_env:
            self.owns_env = False
            getattr(self.env, "close", lambda: None)()

    # weakref.finalize would hold the environment, and so keep alive an agent that the environment refers to.
    def __del__(self) -> None:
        self.close()

    def reset(self, seed: int) -> None:
        if self.in_episode:  # the episode was abandoned
            self.episodes.clear()
        if self.needs_replay:
            self.start = self._state(with_settings=False)
            _env_state.renew_box2d_world(self.env)
        observation, self.latest_info = checked_reset(
            self.env, seed=seed if self.seeds_each_reset or not self.is_seeded else None
        )
        self.observations.write(observation, self.observation, "reset")
        self.is_seeded = self.in_episode = True

    def step(self) -> Outcome:
        action = self.actions.decode(self.action)
        observation, reward, terminated, truncated, info = checked_step(self.env, action)
        self.latest_info = info
        self.observations.write(observation, self.observation, "step")
        reward = finite_scalar(reward, "the reward")
        terminated = bool(finite_scalar(terminated, "terminated"))
        truncated = bool(finite_scalar(truncated, "truncated"))
        self.in_episode = not (terminated or truncated)
        return reward, terminated, truncated, False, self.episodes.step(reward, terminated, truncated, info)

    @cached_property
    def _mask_source(self) -> Any:
        """The outermost layer that has action_masks, if any."""
        return next(
            (layer for layer in _env_state.layers_of(self.env) if hasattr(layer, "action_masks")), None
        )

    def latest_mask(self) -> Any:
        if self._mask_source is None:
            return super().latest_mask()
        masks = self._mask_source.action_masks
        return masks() if callable(masks) else masks

    def changed_name(self) -> str:
        return "" if self.name_if_changed is None else self.name_if_changed(self.env)

    def start_evaluation(self) -> None:
        self.is_seeded = False
        self.episodes.clear()
        for layer in _env_state.layers_of(self.env):
            if isinstance(layer, NormalizeReward):
                layer.discounted_reward = np.zeros_like(layer.discounted_reward)
        trained = {} if self.trainer is None else self.trainer.statistics()
        for name, own in self.statistics().items():
            _env_state.copy_statistic(own, trained.get(name), only_if_more_samples=False)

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
