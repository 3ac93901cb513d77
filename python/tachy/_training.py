"""What agents and classifiers share: keywords, callbacks, the progress bar and the run's folder."""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

import numpy as np

from tachy import _core
from tachy._exit import stop_threads_first_at_exit
from tachy._signals import DeferredSignals

AnyPath = str | os.PathLike[str]

# Stable-Baselines3's keywords that tachy lacks, and what to use instead.
RENAMED = {
    "policy_kwargs": "net_arch, activation and init",
    "verbose": "learn(progress_bar=True)",
    "tensorboard_log": "out",
    "action_noise": "noise_type and noise_std",
    "activation_fn": "activation",
    "ortho_init": 'init="orthogonal" or init="pytorch"',
    "replay_buffer_class": 'replay="her", or replay=make for a buffer of your own',
    "replay_buffer_kwargs": "n_sampled_goal and goal_selection_strategy as keywords",
    "features_extractor_class": "encoder=make",
    "features_extractor_kwargs": "features_dim, or functools.partial() around your encoder",
    "total_timesteps": "steps",
    "n_eval_episodes": "eval_episodes",
    "eval_freq": "eval_every=eval_freq * n_envs",
    "save_freq": "checkpoint_every=save_freq * n_envs",
}


def full_path(path: AnyPath) -> Path:
    """The absolute path, with `~` expanded: unaffected by a later change of the working directory."""
    return Path(os.path.expanduser(path)).absolute()


def _builtin(value: object) -> object:
    """The value as a bool, int, float, str or list. A dict becomes JSON, and any other object its str()."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, Mapping):
        return json.dumps({str(key): _builtin(entry) for key, entry in value.items()})
    if isinstance(value, list | tuple | np.ndarray):
        return [_builtin(entry) for entry in value]
    if isinstance(value, np.floating):
        return float(str(value))  # np.float32(0.99) means 0.99, and not 0.9900000095
    if isinstance(value, np.bool_ | np.integer):
        return value.item()
    return value if isinstance(value, int | float) else str(value)


def settings_of(options: Mapping[str, object]) -> dict[str, Any]:
    """The options as built-in values. None means the default, but seed=None draws a random seed."""
    if options.get("seed", 0) is None:
        options = {**options, "seed": secrets.randbits(31)}  # any file or library stores 31 bits exactly
    for name, value in options.items():
        if name in RENAMED:
            raise _core.InputError(f"there is no option {name}; use {RENAMED[name]}")
        if name == "action_masks" and callable(value):
            raise _core.InputError("give action_masks=True, and the environment a method action_masks()")
        if callable(value):
            raise _core.InputError(
                f"{name} must be a value, not {value!r}; schedules and activations go by name"
            )
    return {name: _builtin(value) for name, value in options.items() if value is not None}


def describe_options(options: Iterable[_core.Option]) -> str:
    lines = [f"    {x.name}={x.value!r}: {x.help}" for x in options if x.name not in ("algo", "env")]
    return "\n\nOptions, with their defaults:\n" + "\n".join(lines)


class Session:
    """A context manager for one training call: its callbacks, progress bar, signals and run folder."""

    def __init__(
        self,
        owner: Any,
        callback: Callable[[Any], object] | Sequence[Callable[[Any], object]] | None,
        shows_bar: bool,
        folder: Path | None,
        overwrite: bool,
        resumes: bool,
    ) -> None:
        self.callbacks = (
            list(callback) if isinstance(callback, Sequence) else [] if callback is None else [callback]
        )
        for each in self.callbacks:
            if not callable(each):
                raise _core.InputError(
                    f"a callback must be a function of the agent, not a {type(each).__name__}"
                )
        self.owner, self.shows_bar, self.folder = owner, shows_bar, folder
        self.overwrite, self.resumes = overwrite, resumes
        self.bar: Any = None

    def __enter__(self) -> Session:
        stop_threads_first_at_exit()
        self.signals = DeferredSignals(self.folder is not None)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self.bar is not None:
            self.tick(self.owner.steps)
            self.bar.close()
        self.signals.release()

    def start(self, steps: int, budget: int) -> None:
        if self.shows_bar:
            from tqdm.auto import tqdm

            self.bar = tqdm(total=budget, initial=steps, unit="step")

    def tick(self, steps: int) -> bool:
        """Updates the progress bar, and returns whether to continue."""
        if self.bar is not None:
            metrics = self.owner.metrics
            shown = {name: f"{metrics[name]:.4g}" for name in ("episode_return", "loss") if name in metrics}
            self.bar.set_postfix(shown, refresh=False)
            self.bar.update(min(steps, self.bar.total) - self.bar.n)
        return self.signals.received == 0

    def after_step(self) -> bool:
        results = [callback(self.owner) for callback in self.callbacks]
        return all(result is None or bool(result) for result in results)

    def on_evaluation(self, names: Sequence[str], scores: Sequence[float]) -> None:
        self.owner.evaluation = dict(zip(names, scores, strict=True))
