"""MiniGrid's tasks, observed as the RGB image of the agent's view."""

from __future__ import annotations

import importlib
from typing import Any

import gymnasium


def is_minigrid_id(name: str) -> bool:
    return name.startswith("MiniGrid-")


def make_minigrid(name: str, **arguments: Any) -> gymnasium.Env[Any, Any]:
    try:
        wrappers = importlib.import_module("minigrid.wrappers")
    except ImportError as error:
        raise ImportError(f"{error}; pip install minigrid") from error
    task = gymnasium.make(name, **arguments)
    # A user may have registered a task of this name that has its wrappers already.
    if "mission" not in getattr(task.observation_space, "spaces", ()):
        return task
    env: Any = wrappers.ImgObsWrapper(wrappers.RGBImgPartialObsWrapper(task))
    env.replays_on_resume = True
    return env  # type: ignore[no-any-return]
