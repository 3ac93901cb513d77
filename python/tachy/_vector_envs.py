"""Adapters for a Gymnasium VectorEnv, which steps all of its sub-environments in one call."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.async_vector_env import AsyncState

from tachy import _env_state
from tachy._adapters import Adapter, Outcome, checked_reset, checked_step, finite_scalar
from tachy._core import InputError
from tachy._env_state import Statistics
from tachy._episodes import Episode, EpisodeTracker
from tachy._plain_data import dump, load
from tachy._spaces import Floats, action_codec, observation_codec

# Ctrl-C kills the workers before a checkpoint can query them, so their statistics are also cached this often.
STEPS_BETWEEN_READS = 256
AUTORESET_STEP: Outcome = (0.0, False, False, True, None)


def _info_of(infos: Any, index: int) -> Any:
    """One sub-environment's info, from a list of infos or from a dict of arrays with their masks."""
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


class Workers:
    """The worker processes of an AsyncVectorEnv, whose environments are reached only by attribute name."""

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
        """The workers' statistics, or the cached ones if a worker has died."""
        if self.are_alive():
            # A worker that Ctrl-C has killed sends its KeyboardInterrupt here.
            with contextlib.suppress(EOFError, OSError, KeyboardInterrupt):
                self.read_statistics()
        return self.statistics

    def write_statistics(self, statistics: dict[str, list[Any]]) -> None:
        self.statistics = {name: statistics[name] for name in self.names if name in statistics}
        for name, values in self.statistics.items():
            self.env.set_attr(name, values)

    def trackers(self) -> list[EpisodeTracker]:
        if not (self.all_have("_stats_key") and self.all_have("episode_returns")):
            return [EpisodeTracker() for _ in range(self.env.num_envs)]
        keys = self.env.get_attr("_stats_key")
        return [EpisodeTracker(partial(self._recorded, i), key) for i, key in enumerate(keys)]

    def _recorded(self, index: int) -> Episode:
        reward, length = (self.env.get_attr(name)[index] for name in ("episode_returns", "episode_lengths"))
        return finite_scalar(reward, "a reward"), float(length)


class VectorAdapter(Adapter):
    """Adapts a VectorEnv. C++ sees it as environment 0, whose step and state cover all sub-environments."""

    is_sub_env = True
    is_seeded = is_restored = False

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.env, self.count, inner = env, env.num_envs, env.unwrapped
        mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        mode = getattr(env, "autoreset_mode", None) or getattr(inner, "autoreset_mode", mode)
        self.mode = AutoresetMode(mode).name
        observations = observation_codec(env.single_observation_space)
        actions = action_codec(env.single_action_space)
        self.observation_rows = np.zeros((self.count, observations.size), np.float32)
        self.action_rows = np.zeros((self.count, actions.size), np.float32)
        super().__init__(observations, actions, self.observation_rows[0], self.action_rows[0])
        self.outcomes: list[Outcome] = []
        self.steps = 0
        self.workers = Workers(inner) if isinstance(inner, AsyncVectorEnv) else None
        if self.workers is not None:
            self.episodes = self.workers.trackers()
        elif isinstance(inner, SyncVectorEnv):
            self.episodes = [EpisodeTracker.of(each) for each in inner.envs]
        else:
            self.episodes = [EpisodeTracker() for _ in range(self.count)]
        self._clear_episodes()

    def _clear_episodes(self) -> None:
        # The first observation of each sub-environment's next episode, where it is already known.
        self.first: list[Floats | None] = [None] * self.count
        self.ended = [False] * self.count
        for tracker in self.episodes:
            tracker.clear()

    def reset(self, seed: int, index: int = 0) -> None:
        if self.workers is not None:
            self.workers.require_alive()
        if self.first[index] is None and self.ended[index] and self.mode == "DISABLED":
            observations, _ = checked_reset(self.env, options={"reset_mask": np.arange(self.count) == index})
            self.first[index] = self.observations.from_env(observations, self.count, "reset")[index]
            self.ended[index] = False
        elif self.first[index] is None:
            observations, _ = checked_reset(self.env, seed=None if self.is_seeded else seed)
            self._clear_episodes()
            self.first = list(self.observations.from_env(observations, self.count, "reset"))
            self.is_seeded = True
        self.observation_rows[index], self.first[index] = self.first[index], None

    def step(self) -> Outcome:
        self.steps += 1
        if self.workers is not None:
            self.workers.require_alive()
            if self.steps % STEPS_BETWEEN_READS == 0:
                self.workers.read_statistics()
        was_ended, self.ended = self.ended, [False] * self.count
        observations, *columns, infos = checked_step(self.env, self.actions.decode(self.action_rows))
        self.observation_rows[:] = rows = self.observations.from_env(observations, self.count, "step")
        if any(np.size(column) != self.count for column in columns):
            raise InputError(
                f"env.step() must return a reward, terminated and truncated for each of {self.count} "
                "environments"
            )
        results = zip(*(np.ravel(column).tolist() for column in columns), strict=True)
        self.outcomes = [
            AUTORESET_STEP
            if was_ended[i] and self.mode == "NEXT_STEP"
            else self._outcome(i, finite_scalar(reward, "a reward"), bool(terminated), bool(truncated), infos)
            for i, (reward, terminated, truncated) in enumerate(results)
        ]
        self.ended = [outcome[1] or outcome[2] for outcome in self.outcomes]
        # In NEXT_STEP mode, the final observation is a placeholder until the next step returns the first.
        self.first = [
            row if end and self.mode != "DISABLED" else None
            for row, end in zip(rows, self.ended, strict=True)
        ]
        return self.outcomes[0]

    def _outcome(self, index: int, reward: float, terminated: bool, truncated: bool, infos: Any) -> Outcome:
        info: Any = (_info_of(infos, index) or {}) if terminated or truncated else None
        if info is not None and self.mode == "SAME_STEP":
            if "final_obs" not in info:
                raise InputError("env.step() must return info['final_obs'] when it resets in the same step")
            self.observations.write(info["final_obs"], self.observation_rows[index], "step")
            info = {**info, **(info.get("final_info") or {})}
        episode = self.episodes[index].step(reward, terminated, truncated, info)
        return reward, terminated, truncated, False, episode

    def save_state(self) -> str:
        state = {
            "layers": _env_state.save(self.env, self.is_seeded),
            "episodes": [tracker.state() for tracker in self.episodes],
            "workers": dump({} if self.workers is None else self.workers.latest_statistics()),
            "statistics": dump(self.statistics()),
            "first": dump(self.first),
            "ended": self.ended,
            "is_seeded": self.is_seeded,
        }
        return json.dumps(state)

    def load_state(self, text: str) -> bool:
        state = json.loads(text or "{}")
        self.is_restored = self.is_seeded = False
        self._clear_episodes()
        if "workers" not in state:  # there is no state, or an EnvAdapter saved it
            return False
        if self.workers is not None:
            self.workers.write_statistics(load(state["workers"]))
        self.is_restored = _env_state.restore(self.env, state["layers"]) or not state["is_seeded"]
        if self.is_restored and state["is_seeded"]:
            self.first, self.ended, self.is_seeded = load(state["first"]), state["ended"], True
            for tracker, saved in zip(self.episodes, state["episodes"], strict=True):
                tracker.load_state(saved)
        return self.is_restored

    def statistics(self) -> Statistics:
        of_workers = {} if self.workers is None else self.workers.latest_statistics()
        of_first = {name: values[0] for name, values in of_workers.items()}
        return _env_state.statistics_among(of_first) | super().statistics()

    def load_statistics(self, statistics: Statistics) -> None:
        super().load_statistics(statistics)
        if self.workers is not None:
            of_workers = self.workers.read_statistics()
            for name, values in of_workers.items():
                for own in values:
                    _env_state.copy_statistic(own, statistics.get(name))
            self.workers.write_statistics(of_workers)


class SubEnvAdapter(Adapter):
    """A sub-environment after the first. It reads the results of the VectorAdapter, which C++ calls first."""

    is_sub_env = True

    def __init__(self, vector: VectorAdapter, index: int) -> None:
        rows = vector.observation_rows[index], vector.action_rows[index]
        super().__init__(vector.observations, vector.actions, *rows)
        self.vector, self.index = vector, index

    def reset(self, seed: int) -> None:
        self.vector.reset(seed, self.index)

    def step(self) -> Outcome:
        return self.vector.outcomes[self.index]

    def load_state(self, text: str) -> bool:
        return self.vector.is_restored
