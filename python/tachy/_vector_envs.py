"""The adapter for a Gymnasium VectorEnv, which steps all of its sub-environments in one call."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.async_vector_env import AsyncState

from tachy import _env_state
from tachy._adapters import BatchAdapter, checked_reset, checked_step, entry_of, finite_scalar
from tachy._core import InputError
from tachy._env_state import Statistics, own_masks_of
from tachy._episodes import Episode, EpisodeTracker
from tachy._masks import masks_from_env
from tachy._plain_data import dump, load
from tachy._spaces import Floats

# Ctrl-C kills the workers before a checkpoint can query them, so their statistics are also cached this often.
STEPS_BETWEEN_READS = 256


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


def _is_batched(value: Any, infos: Mapping[str, Any]) -> bool:
    """Whether info["action_mask"] is one batch, and not what Gymnasium has gathered from nested masks."""
    return value.dtype != object if isinstance(value, np.ndarray) else "_action_mask" not in infos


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


class VectorAdapter(BatchAdapter):
    """Adapts a VectorEnv in any auto-reset mode. One that resets in its next step waits during that step."""

    is_seeded = False

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env, env.single_observation_space, env.single_action_space, env.num_envs)
        inner = env.unwrapped
        mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        mode = getattr(env, "autoreset_mode", None) or getattr(inner, "autoreset_mode", mode)
        self.mode = AutoresetMode(mode).name
        # The infos of the latest step.
        self.infos: Any = None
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
        # The sub-environments whose episodes have ended, until reset() is called for them. In SAME_STEP mode
        # each has the first observation of its next episode, and the mask for that.
        self.ended: dict[int, tuple[Floats, Floats | None] | None] = {}
        for tracker in self.episodes:
            tracker.clear()

    def start_evaluation(self) -> None:
        self.is_seeded = False
        self._clear_episodes()
        self.normalize_as_trainer()
        if self.workers is not None and "discounted_reward" in self.workers.names:
            self.workers.env.set_attr("discounted_reward", [np.zeros(1) for _ in range(self.count)])

    def reset(self, indices: list[int], seed: int) -> None:
        if self.workers is not None:
            self.workers.require_alive()
        ended, self.ended = self.ended, {}
        if ended.keys() != set(indices):  # the start, or the episodes were abandoned
            self._reset_env(indices, seed=None if self.is_seeded else seed)
            self._clear_episodes()
            self.is_seeded = True
        elif self.mode == "DISABLED":
            self._reset_env(indices, options={"reset_mask": np.isin(np.arange(self.count), indices)})
        else:
            for index, first in ended.items():
                self.waiting[index] = first is None
                if first is not None:
                    self.observation[index] = first[0]
                    self.set_mask(index, first[1])

    def _reset_env(self, indices: list[int], **arguments: Any) -> None:
        observations, infos = checked_reset(self.env, **arguments)
        self.observation[indices] = self.observations.from_env(observations, self.count, "reset")[indices]
        self._read_masks(indices, infos)

    def step(self) -> list[Episode | None]:
        self.steps += 1
        if self.workers is not None:
            self.workers.require_alive()
            if self.steps % STEPS_BETWEEN_READS == 0:
                self.workers.read_statistics()
        observations, *columns, self.infos = checked_step(self.env, self.actions.decode(self.action))
        self.observation[:] = self.observations.from_env(observations, self.count, "step")
        if any(np.size(column) != self.count for column in columns):
            raise InputError(
                f"env.step() must return a reward, terminated and truncated for each of {self.count} "
                "environments"
            )
        rewards, terminated, truncated = (np.ravel(column).tolist() for column in columns)
        stepped = np.flatnonzero(~self.waiting).tolist()
        self.waiting[:] = False
        self.terminated[:], self.truncated[:] = terminated, truncated
        # Only the first observation of the next episode needs a mask after a terminal one.
        self._read_masks(
            [i for i in range(self.count) if self.mode == "SAME_STEP" or not terminated[i]], self.infos
        )
        finished: list[Episode | None] = [None] * self.count
        ended = {}
        for i in stepped:
            self.rewards[i] = reward = finite_scalar(rewards[i], "a reward")
            info = None
            if terminated[i] or truncated[i]:
                info = self.latest_info(i)
                ended[i] = self._show_final(i, info) if self.mode == "SAME_STEP" else None
            finished[i] = self.episodes[i].step(reward, bool(terminated[i]), bool(truncated[i]), info)
        self.ended = ended
        return finished

    def _show_final(self, index: int, info: Any) -> tuple[Floats, Floats | None]:
        """Shows an episode's final observation and mask, and returns the next one's first."""
        first = self.observation[index].copy(), self.masks[index].copy() if self.has_mask[index] else None
        if "final_obs" not in info:
            raise InputError("env.step() must return info['final_obs'] when it resets in the same step")
        self.observations.write(info["final_obs"], self.observation[index], "step")
        # By now, action_masks() is about the next episode.
        is_known = self.uses_masks and self._own_masks is None and not self.terminated[index]
        self.set_mask(index, entry_of(info.get("final_info"), "action_mask") if is_known else None)
        return first

    def latest_info(self, index: int) -> Any:
        info = _info_of(self.infos, index) or {}
        if self.mode == "SAME_STEP" and (self.terminated[index] or self.truncated[index]):
            return {**info, **(info.get("final_info") or {})}
        return info

    @cached_property
    def _own_masks(self) -> Callable[[list[int]], Iterable[Any]] | None:
        """A function that gives those sub-environments' masks, if there is an action_masks() to ask."""
        env, count, codec, inner = self.env, self.count, self.actions, self.unwrapped
        if (of_all := own_masks_of(env)) is not None:
            return lambda indices: masks_from_env(codec, of_all(), count)[indices]
        if self.workers is not None and self.workers.all_have("action_masks"):
            return lambda indices: map(inner.call("action_masks").__getitem__, indices)
        of_each: list[Any] = [own_masks_of(each) for each in _env_state.inner_envs(inner)]
        return (lambda indices: (of_each[i]() for i in indices)) if of_each and all(of_each) else None

    def _read_masks(self, indices: list[int], infos: Any) -> None:
        if not (self.uses_masks and indices):
            return
        batch = entry_of(infos, "action_mask")
        is_complete = batch is not None and np.all(infos.get("_action_mask", True))
        if self._own_masks is None and is_complete and _is_batched(batch, infos):
            self.masks[indices] = masks_from_env(self.actions, batch, self.count)[indices]
            self.has_mask[indices] = True
            return
        in_infos = (entry_of(_info_of(infos, i), "action_mask") for i in indices)
        for index, mask in zip(
            indices, self._own_masks(indices) if self._own_masks else in_infos, strict=True
        ):
            self.set_mask(index, mask)

    def save_state(self) -> str:
        state = {
            "layers": _env_state.save(self.env, self.is_seeded),
            "episodes": [tracker.state() for tracker in self.episodes],
            "workers": dump({} if self.workers is None else self.workers.latest_statistics()),
            "statistics": dump(self.statistics()),
            "ended": dump(self.ended),
            "is_seeded": self.is_seeded,
        }
        return json.dumps(state)

    def load_state(self, text: str) -> bool:
        state = json.loads(text or "{}")
        self.is_seeded = False
        self._clear_episodes()
        if "workers" not in state:  # there is no state, or an EnvAdapter saved it
            return False
        if self.workers is not None:
            self.workers.write_statistics(load(state["workers"]))
        is_restored = _env_state.restore(self.env, state["layers"]) or not state["is_seeded"]
        if is_restored and state["is_seeded"]:
            self.ended, self.is_seeded = load(state["ended"]), True
            for tracker, saved in zip(self.episodes, state["episodes"], strict=True):
                tracker.load_state(saved)
        return is_restored

    def statistics(self) -> Statistics:
        of_workers = {} if self.workers is None else self.workers.latest_statistics()
        of_first = {name: values[0] for name, values in of_workers.items()}
        return _env_state.statistics_among(of_first) | super().statistics()

    def load_statistics(self, statistics: Statistics, only_if_more_samples: bool = True) -> None:
        super().load_statistics(statistics, only_if_more_samples)
        if self.workers is not None:
            of_workers = self.workers.read_statistics()
            for name, values in of_workers.items():
                for own in values:
                    _env_state.copy_statistic(own, statistics.get(name), only_if_more_samples)
            self.workers.write_statistics(of_workers)
