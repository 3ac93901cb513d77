"""Tracks the underlying task's episodes, even under wrappers that scale rewards or end one at each life."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.wrappers import RecordEpisodeStatistics

from tachy._env_state import layers_of

# An episode's return and length.
Episode = tuple[float, float]


def _episode_of(reward: Any, length: Any) -> Episode | None:
    try:
        episode = float(np.asarray(reward).item()), float(np.asarray(length).item())
    except (TypeError, ValueError):
        return None
    return episode if all(map(math.isfinite, episode)) else None


def _is_recorder(layer: Any) -> bool:
    is_monitor = type(layer).__name__ == "Monitor" and hasattr(layer, "rewards")
    return is_monitor or isinstance(layer, RecordEpisodeStatistics)


class EpisodeTracker:
    """Reports info["episode"] where an environment provides it, and otherwise sums the rewards itself.

    The "recorder" is the wrapper that adds that entry. If an episode ends without the entry, a wrapper
    outside the recorder ended it. The next step then shows whether the recorder has restarted, as after a
    time limit, or continues, as after a lost life.
    """

    def __init__(self, recorded: Callable[[], Episode | None] | None = None, key: str = "episode") -> None:
        # `recorded` returns the recorder's totals for the current episode, and `key` names its info entry.
        self.recorded, self.key = recorded, key
        self.has_seen_entry = False
        self.clear()

    @classmethod
    def of(cls, env: Any) -> EpisodeTracker:
        """A tracker for `env`, whose recorder is the innermost RecordEpisodeStatistics or SB3 Monitor."""
        inner: Any = next(filter(_is_recorder, reversed(layers_of(env))), None)
        if isinstance(inner, RecordEpisodeStatistics):
            return cls(lambda: _episode_of(inner.episode_returns, inner.episode_lengths), inner._stats_key)
        return cls() if inner is None else cls(lambda: _episode_of(sum(inner.rewards), len(inner.rewards)))

    def clear(self) -> None:
        self.reward, self.length = 0.0, 0
        # The totals at an episode end that may or may not be the task's; the next step decides.
        self.undecided: Episode | None = None
        # An episode that is reported one step late, because two were confirmed in the same step.
        self.waiting: Episode | None = None

    def state(self) -> list[Any]:
        return [self.reward, self.length, self.undecided, self.waiting, self.has_seen_entry]

    def load_state(self, state: list[Any]) -> None:
        self.reward, self.length, undecided, waiting, self.has_seen_entry = state
        self.undecided, self.waiting = undecided and tuple(undecided), waiting and tuple(waiting)

    def step(self, reward: float, terminated: bool, truncated: bool, info: Any) -> Episode | None:
        """Counts a step, and returns a finished episode if there is one. `info` is read only at an end."""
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
            # A VectorEnv that resets in the same step may have restarted the recorder already.
            recorded = self.recorded()
            self.undecided = recorded if recorded is not None and recorded[1] >= self.length else own
            return None
        if entry is None and self.has_seen_entry and not truncated:
            return None
        self.has_seen_entry |= entry is not None
        self.reward, self.length = 0.0, 0
        return entry or own
