"""Atari games with the preprocessing of Mnih et al. 2015, built from Gymnasium's wrappers."""

from __future__ import annotations

import re
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import wrappers

from tachy import _env_state

FRAME_SKIP = 4
STACKED_FRAMES = 4
NOOP, FIRE = 0, 1
Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class EpisodeForEachLife(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Ends an episode at each lost life. A reset without a seed then continues the game.

    A game that waits for FIRE gets it at the start of each life.
    """

    replays_on_resume = True

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        gymnasium.Wrapper.__init__(self, env)
        game: Any = env.unwrapped
        meanings = game.get_action_meanings()
        # As in OpenAI's Baselines, the next action follows FIRE: some games stand still until they get both.
        self.opening = [FIRE, FIRE + 1] if len(meanings) > FIRE + 1 and meanings[FIRE] == "FIRE" else []
        self.metadata = env.metadata | {"render_fps": 60 // FRAME_SKIP}
        self.lives, self.game_continues = 0, False
        # The state before the game's reset, that reset's seed, and the actions since.
        self.game_start: _env_state.Saved = []
        self.game_seed: int | None = None
        self.game_actions = bytearray()
        self.was_loaded = False

    def _start_game(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
        self.game_start = _env_state.save(self.env, has_started=seed is None, with_settings=False)
        self.game_seed, self.game_actions = seed, bytearray()
        return self.env.reset(seed=seed, options=options)

    def _play(self, action: Any) -> Step:
        result = self.env.step(action)
        self.game_actions.append(int(action))
        return result

    def _replay_game(self) -> None:
        """The emulator's saved state is exact only before a reset: Qbert, for one, drifts from any other."""
        _env_state.restore(self.env, self.game_start)
        self.env.reset(seed=self.game_seed)
        for action in self.game_actions:
            self.env.step(action)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self._play(action)
        # Some games run on for a few frames without lives. Those belong to the last episode.
        has_lost_life = 0 < info["lives"] < self.lives
        self.lives, self.game_continues = info["lives"], has_lost_life and not (terminated or truncated)
        return observation, reward, terminated or has_lost_life, truncated, info

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        actions = self.opening
        if self.game_continues and seed is None:
            actions = [NOOP, *actions]
            if self.was_loaded:
                self._replay_game()
        else:
            observation, info = self._start_game(seed, options)
        self.game_continues = self.was_loaded = False
        for action in actions:
            observation, _, terminated, truncated, info = self._play(action)
            if terminated or truncated:
                observation, info = self._start_game(None, options)
        self.lives = info["lives"]
        return observation, info

    def state_dict(self) -> dict[str, Any]:
        game = [self.game_start, self.game_seed, bytes(self.game_actions)]
        return {"lives": self.lives, "game_continues": self.game_continues, "game": game}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.lives, self.game_continues = state["lives"], state["game_continues"]
        self.game_start, self.game_seed, actions = state["game"]
        self.game_actions, self.was_loaded = bytearray(actions), True


def is_atari_id(name: str) -> bool:
    """Whether `name` gets the preprocessing. rl/train/training.cpp gives the same ids their presets."""
    return re.fullmatch(r"ALE/\w+-v\d+|\w+NoFrameskip-v\d+", name) is not None


def make_atari(name: str, **arguments: Any) -> gymnasium.Env[Any, Any]:
    try:
        __import__("ale_py")
        __import__("cv2")
    except ImportError as error:
        raise ImportError(
            f"Atari needs ale-py and OpenCV ({error}); pip install ale-py opencv-python-headless, "
            "or tachy's extra 'atari'"
        ) from error
    arguments = {"frameskip": 1, "obs_type": "ram", **arguments}
    env = gymnasium.make(name, **arguments)
    screens = wrappers.AtariPreprocessing(env, noop_max=30, frame_skip=FRAME_SKIP, screen_size=84)
    # That wrapper reads the two screens that it needs from the emulator, so the game gives only its RAM,
    # which is quicker. The wrapper's own buffers would have the RAM's shape, and start uninitialised.
    screens.obs_buffer = [np.zeros(screens.ale.getScreenDims(), np.uint8) for _ in range(2)]
    # The recorder is inside the wrappers that change episodes and rewards, so it has each game's score.
    lives = EpisodeForEachLife(wrappers.RecordEpisodeStatistics(screens))
    return wrappers.FrameStackObservation(wrappers.ClipReward(lives, -1.0, 1.0), STACKED_FRAMES)
