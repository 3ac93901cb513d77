"""Presents a VecEnv of Stable-Baselines3 as a Gymnasium VectorEnv. It needs no import of the first."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv


class FromVecEnv(VectorEnv[Any, Any, Any]):
    def __init__(self, venv: Any) -> None:
        self.venv, self.num_envs = venv, venv.num_envs
        self.single_observation_space, self.single_action_space = venv.observation_space, venv.action_space
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        if venv.has_attr("action_masks"):
            self.action_masks = partial(venv.env_method, "action_masks")
        for name in ("compute_reward", "compute_terminated"):
            if venv.has_attr(name):
                setattr(self, name, partial(self._ask_first, name))

    def _ask_first(self, name: str, *arguments: Any) -> Any:
        return self.venv.env_method(name, *arguments, indices=[0])[0]

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        if seed is not None:
            self.venv.seed(seed % 2**31)
        return self.venv.reset(), None

    def step(self, actions: Any) -> Any:
        observations, rewards, dones, infos = self.venv.step(actions)
        truncated = dones & np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
        infos = [
            info | {"final_obs": info["terminal_observation"]} if done else info
            for info, done in zip(infos, dones, strict=True)
        ]
        return observations, rewards, dones & ~truncated, truncated, infos


def as_gymnasium(env: Any) -> Any:
    """A VecEnv as a VectorEnv, and any other environment as it is."""
    if not hasattr(env, "env_method"):
        return env
    if type(env).__name__ == "DummyVecEnv":  # stepped one by one, its environments can resume exactly
        return SyncVectorEnv([lambda each=each: each for each in env.envs])
    return FromVecEnv(env)
