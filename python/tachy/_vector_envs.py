"""Adapters for a VectorEnv whose environments can only step together."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.vector.async_vector_env import AsyncState
from gymnasium.wrappers.utils import RunningMeanStd

from tachy import _env_state
from tachy._adapters import Adapter, Outcome, one_number, start_episode, take_step
from tachy._core import InputError
from tachy._episodes import Episode, EpisodeTracker
from tachy._plain_data import dump, load
from tachy._spaces import Floats, Misfit, action_codec, observation_codec

# Ctrl-C ends the workers before a checkpoint can ask them, so their statistics are also read this often.
STEPS_BETWEEN_READINGS = 256


def _info_of(infos: Any, index: int) -> Any:
    """One environment's info, from a list of them or from a dict of arrays with their masks."""
    if not isinstance(infos, Mapping):
        try:
            return infos[index]
        except (TypeError, IndexError):
            return None
    return {
        key: _info_of(values, index)
        for key, values in infos.items()
        if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }


def first_statistics(of_workers: dict[str, list[Any]]) -> dict[str, RunningMeanStd]:
    return {name: each[0] for name, each in of_workers.items() if isinstance(each[0], RunningMeanStd)}


class Workers:
    """The processes of an AsyncVectorEnv. Of their environments, only attributes can be reached, by name."""

    def __init__(self, env: AsyncVectorEnv) -> None:
        self.env = env
        self.require_alive()
        self.names = [name for name in _env_state.STATISTICS if self.all_have(name)]
        self.statistics: dict[str, list[Any]] = {}

    def are_alive(self) -> bool:
        state = getattr(self.env, "_state", AsyncState.DEFAULT)
        return not self.env.closed and None not in self.env.parent_pipes and state == AsyncState.DEFAULT

    def require_alive(self) -> None:
        if not self.are_alive():
            raise InputError(
                "the AsyncVectorEnv is closed, or was broken by an error or Ctrl-C; save_checkpoint() and "
                "tachy.resume() on a new one"
            )

    def all_have(self, name: str) -> bool:
        return all(self.env.call("has_wrapper_attr", name))

    def read_statistics(self) -> dict[str, list[Any]]:
        self.statistics = {name: list(self.env.get_attr(name)) for name in self.names}
        return self.statistics

    def latest_statistics(self) -> dict[str, list[Any]]:
        """Those of the last reading, if the workers have ended. One that Ctrl-C has ended raises that."""
        if self.are_alive():
            with contextlib.suppress(EOFError, OSError, KeyboardInterrupt):
                self.read_statistics()
        return self.statistics

    def write_statistics(self, statistics: dict[str, list[Any]]) -> None:
        self.statistics = {name: statistics[name] for name in self.names if name in statistics}
        for name, values in self.statistics.items():
            self.env.set_attr(name, values)

    def trackers(self) -> list[EpisodeTracker]:
        records = self.all_have("_stats_key") and self.all_have("episode_returns")
        keys = self.env.get_attr("_stats_key") if records else ["episode"] * self.env.num_envs
        return [
            EpisodeTracker(partial(self._recorded, i) if records else None, key) for i, key in enumerate(keys)
        ]

    def _recorded(self, index: int) -> Episode:
        reward, length = (self.env.get_attr(name)[index] for name in ("episode_returns", "episode_lengths"))
        return one_number(reward, "a reward"), float(length)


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
        inner = env.unwrapped
        self.workers = Workers(inner) if isinstance(inner, AsyncVectorEnv) else None
        if self.workers is not None:
            self.episodes = self.workers.trackers()
        elif isinstance(inner, SyncVectorEnv):
            self.episodes = [EpisodeTracker.of(each) for each in inner.envs]
        else:
            self.episodes = [EpisodeTracker() for _ in range(self.count)]
        self.is_seeded = self.is_restored = False
        self.steps = 0

    def reset(self, index: int, seed: int) -> None:
        if self.workers is not None:
            self.workers.require_alive()
        first = self.first[index]
        if first is None and self.ended[index] and self.mode == "DISABLED":
            mask = np.arange(self.count) == index
            first = self._rows(start_episode(self.env, options={"reset_mask": mask}), "reset")[index]
            self.ended[index] = False
        elif first is None:
            observations = start_episode(self.env, seed=None if self.is_seeded else seed)
            self._forget_episodes()
            self.first, self.is_seeded = list(self._rows(observations, "reset")), True
            first = self.first[index]
        self.observation[index] = first
        self.first[index] = None

    def _forget_episodes(self) -> None:
        self.first, self.ended = [None] * self.count, [False] * self.count
        for tracker in self.episodes:
            tracker.clear()

    def step(self) -> None:
        self.steps += 1
        if self.workers is not None:
            self.workers.require_alive()
            if self.steps % STEPS_BETWEEN_READINGS == 0:
                self.workers.read_statistics()
        was_ended, self.ended = self.ended, [False] * self.count
        observations, *figures, infos = take_step(self.env, self.actions.decode(self.action))
        rows = self._rows(observations, "step")
        if any(np.size(values) != self.count for values in figures):
            raise InputError(
                f"env.step() must return a reward, terminated and truncated for each of {self.count} "
                "environments"
            )
        self.observation[:] = rows
        self.outcomes = [
            self._outcome(i, one_number(reward, "a reward"), bool(terminated), bool(truncated), infos)
            if not (was_ended[i] and self.mode == "NEXT_STEP")
            else (0.0, False, False, True, None)
            for i, (reward, terminated, truncated) in enumerate(
                zip(*(np.ravel(f).tolist() for f in figures), strict=True)
            )
        ]
        ended = [outcome[1] or outcome[2] for outcome in self.outcomes]
        # For NEXT_STEP, the last observation stands in until the next step brings the first.
        self.first = [
            row if end and self.mode != "DISABLED" else None for row, end in zip(rows, ended, strict=True)
        ]
        self.ended = ended

    def _outcome(self, index: int, reward: float, terminated: bool, truncated: bool, infos: Any) -> Outcome:
        info: Any = None
        if terminated or truncated:
            info = _info_of(infos, index) or {}
            if self.mode == "SAME_STEP":
                if "final_obs" not in info:
                    raise InputError(
                        "env.step() must return info['final_obs'] when it resets in the same step"
                    )
                self.observation[index] = self._rows(info["final_obs"], "step", alone=True)[0]
                info = {**info, **(info.get("final_info") or {})}
        return (
            reward,
            terminated,
            truncated,
            False,
            self.episodes[index].step(reward, terminated, truncated, info),
        )

    def save_state(self) -> str:
        state = {
            "layers": _env_state.save(self.env, self.is_seeded),
            "episodes": [tracker.state() for tracker in self.episodes],
            "workers": dump({} if self.workers is None else self.workers.latest_statistics()),
            "first": dump(self.first),
            "ended": self.ended,
            "is_seeded": self.is_seeded,
        }
        return json.dumps(state)

    def load_state(self, text: str) -> None:
        state = json.loads(text or "{}")
        if "workers" not in state:  # the environments were stepped apart
            state = {}
        if state and self.workers is not None:
            self.workers.write_statistics(load(state["workers"]))
        self.is_restored = bool(state) and (
            _env_state.restore(self.env, state["layers"]) or not state["is_seeded"]
        )
        self.is_seeded = self.is_restored and state["is_seeded"]
        self._forget_episodes()
        if self.is_seeded:
            self.first, self.ended = load(state["first"]), state["ended"]
            for tracker, saved in zip(self.episodes, state["episodes"], strict=True):
                tracker.load_state(saved)

    def statistics(self) -> dict[str, RunningMeanStd]:
        theirs = {} if self.workers is None else self.workers.latest_statistics()
        return first_statistics(theirs) | _env_state.statistics_of(self.env)

    def adopt_statistics(self, statistics: dict[str, RunningMeanStd]) -> None:
        _env_state.adopt_statistics(self.env, statistics)
        if self.workers is not None:
            theirs = self.workers.read_statistics()
            for name in theirs.keys() & statistics.keys():
                for own in theirs[name]:
                    _env_state.catch_up(own, statistics[name])
            self.workers.write_statistics(theirs)

    def _rows(self, observations: Any, call: str, alone: bool = False) -> Floats:
        try:
            return self.observations.encode(observations, None if alone else self.count)
        except Misfit as misfit:
            raise InputError(f"env.{call}() returned {misfit}") from None


class Member(Adapter):
    """One environment of a Batch. The first member saves and loads the state of all."""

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

    def save_state(self) -> str:
        return self.batch.save_state() if self.index == 0 else ""

    def load_state(self, text: str) -> bool:
        if self.index == 0:
            self.batch.load_state(text)
        return self.batch.is_restored

    def statistics(self) -> dict[str, RunningMeanStd]:
        return self.batch.statistics()

    def adopt_statistics(self, statistics: dict[str, RunningMeanStd]) -> None:
        if self.index == 0:
            self.batch.adopt_statistics(statistics)
