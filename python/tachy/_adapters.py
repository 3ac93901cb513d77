"""Adapters between Gymnasium's environments and the engine, which reads and writes their two arrays."""

from __future__ import annotations

import atexit
import json
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import NormalizeReward
from gymnasium.wrappers.utils import RunningMeanStd

from tachy import _env_state
from tachy._core import InputError
from tachy._episodes import Episode, EpisodeTracker
from tachy._plain_data import dump
from tachy._spaces import Codec, Floats, Misfit, action_codec, observation_codec

# The reward, terminated, truncated, whether the step only started an episode, and the episode to report.
Outcome = tuple[float, bool, bool, bool, Episode | None]


def _describe(value: object) -> str:
    return f"{len(value)} values" if isinstance(value, tuple | list) else f"one {type(value).__name__}"


def start_episode(env: Any, **arguments: Any) -> Any:
    """The observation from env.reset()."""
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        if "unexpected keyword argument" not in str(error) or not any(
            f"'{n}'" in str(error) for n in ("seed", "options")
        ):
            raise
        raise InputError(
            f"env.reset() must be declared as reset(self, *, seed=None, options=None): {error}"
        ) from error
    infos = list | tuple | Mapping | None if isinstance(env, VectorEnv) else Mapping | None
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], infos)):
        raise InputError(
            f"env.reset() returned {_describe(result)}; it must return (observation, info), as in Gymnasium"
        )
    return result[0]


def take_step(env: Any, action: Any) -> Any:
    result = env.step(action)
    if not isinstance(result, tuple | list) or len(result) != 5:
        old = ", as the old Gym did" if _describe(result) == "4 values" else ""
        raise InputError(
            f"env.step() returned {_describe(result)}{old}; it must return "
            "(observation, reward, terminated, truncated, info)"
        )
    return result


def one_number(value: Any, name: str) -> float:
    """A number, however it is wrapped."""
    try:
        number = float(value if isinstance(value, float | int) else np.asarray(value).item())
    except (TypeError, ValueError):
        raise InputError(f"env.step() returned {value!r} as {name}, which must be one number") from None
    if not math.isfinite(number):
        raise InputError(f"env.step() returned {'NaN' if math.isnan(number) else number} as {name}")
    return number


def unknown_task(name: str) -> InputError:
    return InputError(
        f"this was trained on {name}, an environment that no id is known to make; give one as env"
    )


class Adapter(ABC):
    """The methods are those of HostedEnv in rl/envs/hosted_env.h. A state is the text of a JSON object."""

    is_member = False
    # Whether the engine must keep each episode's actions.
    replays = False

    def __init__(self, observations: Codec, actions: Codec, observation: Floats, action: Floats) -> None:
        self.observations, self.actions = observations, actions
        self.observation, self.action = observation, action
        # The adapter that trains, for one that evaluates.
        self.trainer: Adapter | None = None

    def labels(self) -> dict[str, str]:
        return {
            "observation_parts": self.observations.to_json(),
            "action_parts": self.actions.to_json(),
            "seeded_resets": "first",
        }

    def changed_name(self) -> str:
        return ""

    def rewind(self, text: str) -> bool:
        return False

    def statistics_text(self) -> str:
        """For a model file. It is empty if there are none."""
        statistics = self.statistics()
        return json.dumps(dump(statistics)) if statistics else ""

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def step(self) -> Outcome: ...

    @abstractmethod
    def save_state(self) -> str: ...

    @abstractmethod
    def load_state(self, text: str) -> bool: ...

    @abstractmethod
    def statistics(self) -> dict[str, RunningMeanStd]:
        """Those of its normalizing wrappers."""

    @abstractmethod
    def adopt_statistics(self, statistics: dict[str, RunningMeanStd]) -> None:
        """Its wrappers take those that have seen more samples than their own."""


# The adapters that have yet to close their environments.
_OPEN: weakref.WeakSet[Single] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for adapter in list(_OPEN):
        adapter.close()


class Single(Adapter):
    owns_env = False

    def __init__(self, env: Any) -> None:
        for name in ("observation_space", "action_space", "reset", "step"):
            if getattr(env, name, None) is None:
                raise InputError(f"the environment, a {type(env).__name__}, has no {name}")
        if hasattr(env, "step_wait") or isinstance(env, VectorEnv):
            raise InputError(
                f"a {type(env).__name__} cannot serve here; give a gymnasium.Env, or as `env` a Gymnasium "
                "VectorEnv"
            )
        observations, actions = observation_codec(env.observation_space), action_codec(env.action_space)
        super().__init__(
            observations, actions, np.zeros(observations.size, np.float32), np.zeros(actions.size, np.float32)
        )
        self.env, self.inmost = env, getattr(env, "unwrapped", env)
        self.replays = _env_state.needs_replay(env)
        self.episodes = EpisodeTracker.of(env)
        # Gives a name that is no id, once the environment differs from what its id makes.
        self.name_if_changed: Callable[[Any], str] | None = None
        self.is_from_id = self.is_seeded = self.is_midway = False
        # A run of format 1 gave each reset a seed, and keeps doing so.
        self.seeds_each_reset = False
        # The state before the latest reset, which is kept only for a replay.
        self.start: dict[str, Any] = {}

    def labels(self) -> dict[str, str]:
        labels = super().labels()
        if self.seeds_each_reset:
            del labels["seeded_resets"]
        return labels

    def closing(self) -> Single:
        """For an environment that is the adapter's own."""
        self.owns_env = True
        _OPEN.add(self)
        return self

    def close(self) -> None:
        if self.owns_env:
            self.owns_env = False
            getattr(self.env, "close", lambda: None)()

    # weakref.finalize would hold the environment, and so keep alive an agent that the environment refers to.
    def __del__(self) -> None:
        self.close()

    def reset(self, seed: int) -> None:
        if self.is_midway:  # the episode was given up
            self.episodes.clear()
        if self.replays:
            self.start = self._state(with_settings=False)
            _env_state.renew_box2d_world(self.env)
        wants_seed = self.seeds_each_reset or not self.is_seeded
        self._take(start_episode(self.env, seed=seed if wants_seed else None), "reset")
        self.is_seeded = self.is_midway = True

    def step(self) -> Outcome:
        observation, reward, terminated, truncated, info = take_step(
            self.env, self.actions.decode(self.action)
        )
        self._take(observation, "step")
        reward = one_number(reward, "the reward")
        terminated = bool(one_number(terminated, "terminated"))
        truncated = bool(one_number(truncated, "truncated"))
        self.is_midway = not (terminated or truncated)
        return reward, terminated, truncated, False, self.episodes.step(reward, terminated, truncated, info)

    def changed_name(self) -> str:
        return "" if self.name_if_changed is None else self.name_if_changed(self.env)

    def statistics(self) -> dict[str, RunningMeanStd]:
        return _env_state.statistics_of(self.env)

    def adopt_statistics(self, statistics: dict[str, RunningMeanStd]) -> None:
        _env_state.adopt_statistics(self.env, statistics)

    def start_evaluation(self) -> None:
        self.is_seeded = False
        self.episodes.clear()
        for layer in _env_state.layers_of(self.env):
            if isinstance(layer, NormalizeReward):
                layer.discounted_reward = np.zeros_like(layer.discounted_reward)
        trained = {} if self.trainer is None else self.trainer.statistics()
        for name, own in self.statistics().items():
            if name in trained and np.size(trained[name].mean) == np.size(own.mean):
                vars(own).update(deepcopy(vars(trained[name])))

    def save_state(self) -> str:
        state = self._state() | {"seeds_each_reset": self.seeds_each_reset, "is_midway": self.is_midway}
        state["changed_name"] = self.changed_name()
        return json.dumps(state | ({"start": self.start} if self.replays and self.is_midway else {}))

    def load_state(self, text: str) -> bool:
        state = json.loads(text or "{}")
        if self.is_from_id and state.get("changed_name"):
            raise unknown_task(state["changed_name"])
        self.seeds_each_reset = state.get("seeds_each_reset", not state)
        is_whole = "is_midway" in state and self._restore(state)  # that of a Batch lacks it
        self.is_midway = is_whole and state["is_midway"]
        if not is_whole:
            self.is_seeded = False
            self.episodes.clear()
        return is_whole

    def rewind(self, text: str) -> bool:
        if not text:
            return _env_state.may_replay(self.env) and not self.statistics()
        state = json.loads(text)
        start = state.get("start") if state.get("is_midway", True) else state
        if not self.replays or start is None or not _env_state.has_same_layers(self.env, state["layers"]):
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

    def _take(self, observation: Any, call: str) -> None:
        try:
            self.observations.write(observation, self.observation)
        except Misfit as misfit:
            raise InputError(f"env.{call}() returned {misfit}") from None
