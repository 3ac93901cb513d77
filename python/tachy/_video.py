"""Records an episode with Gymnasium's renderer, for `tachy rl eval --video`."""

from __future__ import annotations

import math
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from tachy._adapters import Adapter, EnvAdapter, Outcome
from tachy._core import InputError
from tachy._envs import make_by_id

# Viewers slow down a GIF whose frames are shorter than this.
MIN_GIF_MILLISECONDS = 20


class VideoRecorder(EnvAdapter):
    """Renders each step, and writes the video when the first episode ends."""

    def __init__(self, env: Any, path: Path) -> None:
        super().__init__(env)
        self.path, self.is_gif = path, path.suffix.lower() == ".gif"
        rate = env.metadata.get("render_fps") or 30
        self.stride = max(math.ceil(MIN_GIF_MILLISECONDS * int(rate) / 1000), 1) if self.is_gif else 1
        self.rate = rate / self.stride
        self.frames: list[Any] = []
        self.steps = 0

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self._capture_frame()

    def step(self) -> Outcome:
        outcome = super().step()
        self.steps += 1
        if self.steps % self.stride == 0:
            self._capture_frame()
        if outcome[3] is not None:
            self._write()
            self.env.close()
        return outcome

    def _capture_frame(self) -> None:
        try:
            frame = self.env.render()
        except Exception as error:
            hint = (
                "; on a machine without a display, try MUJOCO_GL=egl or osmesa"
                if hasattr(self.env.unwrapped, "mujoco_renderer")
                else ""
            )
            raise InputError(f"env.render() failed: {error}{hint}") from error
        if np.ndim(frame) != 3:
            raise InputError("env.render() must return an array of [height, width, 3] in the mode rgb_array")
        self.frames.append(np.array(frame, np.uint8))

    def _write(self) -> None:
        import imageio.v2 as imageio

        gif: dict[str, Any] = {"duration": 1000 / self.rate, "loop": 0}
        timing = gif if self.is_gif else {"fps": self.rate, "macro_block_size": 2}
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".tachy-", dir=self.path.parent) as folder:
                temporary = Path(folder, f"video{self.path.suffix}")
                imageio.mimwrite(temporary, self.frames, **timing)
                temporary.replace(self.path)
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error}") from error


def recorder_for_id(name: str, path: Path) -> Adapter:
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"a video's name must end in .gif or .mp4, and '{path}' does not")
    try:
        __import__("imageio_ffmpeg" if path.suffix.lower() == ".mp4" else "PIL")
        __import__("imageio")
    except ImportError as error:
        raise InputError(f"a video needs {error.name}; pip install imageio imageio-ffmpeg") from None
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        env = make_by_id(name, render_mode="rgb_array")
    except TypeError as error:
        raise InputError(f"the environment '{name}' cannot render a video: {error}") from error
    return VideoRecorder(env, path)
