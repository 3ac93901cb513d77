"""Finds a task's own episodes, beneath wrappers that scale rewards or end an episode at each life."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.wrappers import RecordEpisodeStatistics

from tachy._env_state import layers_of

# The return and the length.
Episode = tuple[float, float]


def _episode_of(reward: Any, length: Any) -> Episode | None:
    try:
        episode = float(np.asarray(reward).item()), float(np.asarray(length).item())
    except (TypeError, ValueError):
        return None
    return episode if all(map(math.isfinite, episode)) else None


def _sums_of_recorder(recorder: Any) -> Episode | None:
    return _episode_of(recorder.episode_returns, recorder.episode_lengths)


def _sums_of_monitor(monitor: Any) -> Episode | None:
    return _episode_of(sum(monitor.rewards), len(monitor.rewards))


class EpisodeTracker:
    """Reports info["episode"] where an environment gives it, and else its own sums.

    When an episode ends without that entry, a wrapper above the recorder has ended it. The next step shows
    whether the recorder has started again, as after a time limit, or goes on, as after a lost life.
    """

    def __init__(self, recorded: Callable[[], Episode | None] | None = None, key: str = "episode") -> None:
        # Gives the recorder's sums for the episode under way.
        self.recorded, self.key = recorded, key
        self.has_seen_entry = False
        self.clear()

    @classmethod
    def of(cls, env: Any) -> EpisodeTracker:
        """It reads the innermost RecordEpisodeStatistics, or Stable-Baselines3's Monitor."""
        for layer in reversed(layers_of(env)):
            if isinstance(layer, RecordEpisodeStatistics):
                return cls(partial(_sums_of_recorder, layer), layer._stats_key)
            if type(layer).__name__ == "Monitor" and hasattr(layer, "rewards"):
                return cls(partial(_sums_of_monitor, layer))
        return cls()

    def clear(self) -> None:
        self.reward, self.length = 0.0, 0
        # The sums at an end that may have been the task's.
        self.undecided: Episode | None = None
        # An episode that is reported one step late, because two became known in one step.
        self.waiting: Episode | None = None

    def state(self) -> list[Any]:
        return [self.reward, self.length, self.undecided, self.waiting, self.has_seen_entry]

    def load_state(self, state: list[Any]) -> None:
        self.reward, self.length, undecided, waiting, self.has_seen_entry = state
        self.undecided, self.waiting = undecided and tuple(undecided), waiting and tuple(waiting)

    def step(self, reward: float, terminated: bool, truncated: bool, info: Any) -> Episode | None:
        """`info` is read only at an episode's end."""
        self.reward += reward
        self.length += 1
        if not (terminated or truncated or self.undecided or self.waiting):
            return None
        entry = self._entry_in(info) if terminated or truncated else None
        earlier, self.waiting = self.waiting, None
        if self.undecided is not None:
            now = entry or (self.recorded and self.recorded())
            if not now or now[1] <= self.undecided[1]:
                earlier, self.reward, self.length = self.undecided, reward, 1
            self.undecided = None
        ended = self._end(entry, truncated) if terminated or truncated else None
        if earlier is not None:
            self.waiting = ended
        return earlier or ended

    def _entry_in(self, info: Any) -> Episode | None:
        entry = info.get(self.key) if isinstance(info, Mapping) else None
        return (
            _episode_of(entry.get("r"), entry.get("l", self.length)) if isinstance(entry, Mapping) else None
        )

    def _end(self, entry: Episode | None, truncated: bool) -> Episode | None:
        own = (self.reward, float(self.length))
        if entry is None and self.recorded is not None:
            # A VectorEnv that resets in the same step may have started the recorder again already.
            recorded = self.recorded()
            self.undecided = recorded if recorded is not None and recorded[1] >= self.length else own
            return None
        if entry is None and self.has_seen_entry and not truncated:
            return None
        self.has_seen_entry |= entry is not None
        self.reward, self.length = 0.0, 0
        return entry or own
