"""Adapters between Gymnasium's environments and the engine, which reads and writes their two arrays."""

from __future__ import annotations

import difflib
import inspect
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.vector.async_vector_env import AsyncState

from tachy import _core
from tachy._core import InputError
from tachy._spaces import Codec, Floats, Misfit, action_codec, observation_codec

# The reward, terminated, truncated, and whether the step only started an episode.
Outcome = tuple[float, bool, bool, bool]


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
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)):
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


def _one(value: Any, name: str) -> float:
    """A number, however it is wrapped."""
    try:
        number = float(value if isinstance(value, float | int) else np.asarray(value).item())
    except (TypeError, ValueError):
        raise InputError(f"env.step() returned {value!r} as {name}, which must be one number") from None
    if not math.isfinite(number):
        raise InputError(f"env.step() returned {'NaN' if math.isnan(number) else number} as {name}")
    return number


class Adapter(ABC):
    is_member = False

    def __init__(self, observations: Codec, actions: Codec, observation: Floats, action: Floats) -> None:
        self.observations, self.actions = observations, actions
        self.observation, self.action = observation, action

    def labels(self) -> dict[str, str]:
        return {"observation_parts": self.observations.to_json(), "action_parts": self.actions.to_json()}

    @abstractmethod
    def reset(self, seed: int) -> None: ...

    @abstractmethod
    def step(self) -> Outcome: ...


class Single(Adapter):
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

    def closing(self) -> Single:
        """For an environment that is the adapter's own."""
        weakref.finalize(self, getattr(self.env, "close", lambda: None))
        return self

    def reset(self, seed: int) -> None:
        self._take(start_episode(self.env, seed=seed), "reset")

    def step(self) -> Outcome:
        observation, reward, terminated, truncated, _ = take_step(self.env, self.actions.decode(self.action))
        self._take(observation, "step")
        return (
            _one(reward, "the reward"),
            bool(_one(terminated, "terminated")),
            bool(_one(truncated, "truncated")),
            False,
        )

    def _take(self, observation: Any, call: str) -> None:
        try:
            self.observations.write(observation, self.observation)
        except Misfit as misfit:
            raise InputError(f"env.{call}() returned {misfit}") from None


class Batch:
    """A VectorEnv, which resets its environments as its mode says. It steps when its first member does."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.env, self.count = env, env.num_envs
        mode = env.metadata.get("autoreset_mode", gymnasium.vector.AutoresetMode.NEXT_STEP)
        self.mode = getattr(env, "autoreset_mode", None) or getattr(env.unwrapped, "autoreset_mode", mode)
        self.mode = gymnasium.vector.AutoresetMode(self.mode).name
        self.observations = observation_codec(env.single_observation_space)
        self.actions = action_codec(env.single_action_space)
        self.observation = np.zeros((self.count, self.observations.size), np.float32)
        self.action = np.zeros((self.count, self.actions.size), np.float32)
        # What each member's next episode starts with, if that is known.
        self.first: list[Floats | None] = [None] * self.count
        self.ended = [False] * self.count
        self.outcomes: list[Outcome] = []

    def _require_workers(self) -> None:
        inner = self.env.unwrapped
        if isinstance(inner, AsyncVectorEnv) and (
            inner.closed
            or None in inner.parent_pipes
            or getattr(inner, "_state", AsyncState.DEFAULT) != AsyncState.DEFAULT
        ):
            raise InputError(
                "the AsyncVectorEnv is closed, or was broken by an error or Ctrl-C; save_checkpoint() and "
                "tachy.resume() on a new one"
            )

    def reset(self, index: int, seed: int) -> None:
        self._require_workers()
        first = self.first[index]
        if first is None and self.ended[index] and self.mode == "DISABLED":
            mask = np.arange(self.count) == index
            first = self._rows(start_episode(self.env, seed=seed, options={"reset_mask": mask}), "reset")[
                index
            ]
        elif first is None:
            self.first = list(self._rows(start_episode(self.env, seed=seed), "reset"))
            self.ended = [False] * self.count
            first = self.first[index]
        self.observation[index] = first
        self.first[index] = None

    def step(self) -> None:
        self._require_workers()
        was_ended, self.ended = self.ended, [False] * self.count
        observations, *figures, infos = take_step(self.env, self.actions.decode(self.action))
        rows = self._rows(observations, "step")
        if any(np.size(values) != self.count for values in figures):
            raise InputError(
                f"env.step() must return a reward, terminated and truncated for each of {self.count} "
                "environments"
            )
        self.outcomes = [
            (_one(reward, "a reward"), bool(terminated), bool(truncated), ended and self.mode == "NEXT_STEP")
            for reward, terminated, truncated, ended in zip(
                *(np.ravel(f).tolist() for f in figures), was_ended, strict=True
            )
        ]
        ended = [terminated or truncated for _, terminated, truncated, _ in self.outcomes]
        self.observation[:] = rows
        for i in np.flatnonzero(ended).tolist() if self.mode == "SAME_STEP" else []:
            if "final_obs" not in infos:
                raise InputError("env.step() must return info['final_obs'] when it resets in the same step")
            self.observation[i] = self._rows(infos["final_obs"][i], "step", alone=True)[0]
        # For NEXT_STEP, the last observation stands in until the next step brings the first.
        self.first = [
            row if end and self.mode != "DISABLED" else None for row, end in zip(rows, ended, strict=True)
        ]
        self.ended = ended

    def _rows(self, observations: Any, call: str, alone: bool = False) -> Floats:
        try:
            return self.observations.encode(observations, None if alone else self.count)
        except Misfit as misfit:
            raise InputError(f"env.{call}() returned {misfit}") from None


class Member(Adapter):
    is_member = True

    def __init__(self, batch: Batch, index: int) -> None:
        super().__init__(batch.observations, batch.actions, batch.observation[index], batch.action[index])
        self.batch, self.index = batch, index

    def reset(self, seed: int) -> None:
        self.batch.reset(self.index, seed)

    def step(self) -> Outcome:
        if self.index == 0:
            self.batch.step()
        return self.batch.outcomes[self.index]


def make_by_id(name: str, **arguments: Any) -> gymnasium.Env[Any, Any]:
    if name.startswith("<"):
        raise InputError(f"this was trained on an environment that has no id, {name}; give one as env")
    try:
        return gymnasium.make(name, disable_env_checker=True, **arguments)
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        known = {each.lower(): each for each in [*gymnasium.registry, *_core.native_ids()]}
        nearest = known[difflib.get_close_matches(name.lower(), known, 1, 0)[0]]
        reason = f" {error}" if isinstance(error, gymnasium.error.DeprecatedEnv) else ""
        raise InputError(f"unknown environment '{name}'; did you mean '{nearest}'?{reason}") from None
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"cannot make the environment '{name}': {error}") from error


def adapter_for_id(name: str) -> Adapter:
    return Single(make_by_id(name)).closing()


def name_of(env: Any) -> str:
    """Its id if that alone makes it again, and else a name that is none."""
    spec = getattr(env, "spec", None)
    plain = gymnasium.registry.get(spec.id) if spec is not None and isinstance(env, gymnasium.Env) else None
    if spec is not None and plain is not None:
        arguments = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
        if (
            repr(arguments) == repr(plain.kwargs)
            and not spec.additional_wrappers
            and spec.max_episode_steps == plain.max_episode_steps
        ):
            return f"gymnasium:{spec.id}" if spec.id in _core.native_ids() else str(spec.id)
    return f"<{spec.id if spec is not None else type(getattr(env, 'unwrapped', env)).__name__}>"


@dataclass
class Source:
    """Where an agent gets its environments from."""

    name: str
    first: Adapter
    # Gives the next, from the first on.
    make: Callable[[], Adapter]
    # None if there can be any number.
    count: int | None


def source_of(env: Any) -> Source:
    factory = env if inspect.isclass(env) or (callable(env) and not hasattr(env, "step")) else None
    if factory is not None:
        env = factory()
    made: list[Adapter]
    if type(env) is SyncVectorEnv:
        # Stepped apart, they can be seeded by episode, and played again for a resume.
        made, env = [Single(each) for each in env.envs], env.envs[0]
    elif isinstance(env, VectorEnv):
        batch = Batch(env)
        made = [Member(batch, index) for index in range(batch.count)]
    else:
        made = [Single(env).closing() if factory else Single(env)]
    waiting = iter(made)
    inmost: list[object] = []

    def make() -> Adapter:
        adapter = next(waiting, None) or Single(factory() if factory else None).closing()
        if isinstance(adapter, Single):
            if any(adapter.inmost is other for other in inmost):
                raise InputError(
                    "the same environment was given twice; the function must make a new one on each call"
                )
            inmost.append(adapter.inmost)
        return adapter

    return Source(
        name_of(env),
        made[0],
        make,
        None if factory and len(made) == 1 and not made[0].is_member else len(made),
    )
