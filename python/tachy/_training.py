"""What agents and classifiers share: options as text, callbacks, the progress bar and the run's folder."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

import numpy as np

from tachy import _core
from tachy._exit import stop_threads_first_at_exit
from tachy._signals import HeldSignals

AnyPath = str | os.PathLike[str]

# Stable-Baselines3's keywords that tachy lacks, and what to use instead.
RENAMED = {
    "policy_kwargs": "net_arch, activation and init",
    "verbose": "learn(progress_bar=True)",
    "tensorboard_log": "out",
    "action_noise": "noise_type and noise_std",
    "activation_fn": "activation",
    "ortho_init": 'init="orthogonal" or init="pytorch"',
    "total_timesteps": "steps",
    "n_eval_episodes": "eval_episodes",
    "eval_freq": "eval_every=eval_freq * n_envs",
    "save_freq": "checkpoint_every=save_freq * n_envs",
}


def full_path(path: AnyPath) -> Path:
    """The absolute path, with `~` expanded: unaffected by a later change of the working directory."""
    return Path(os.path.expanduser(path)).absolute()


def as_text(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, list | tuple | np.ndarray):
        return ",".join(map(as_text, value))
    return str(value)


def fresh_seed() -> int:
    """A random seed from the operating system, small enough for any file or library to store exactly."""
    return secrets.randbits(31)


def settings_of(options: Mapping[str, object]) -> dict[str, str]:
    """The options as text. None leaves an option at its default, but seed=None draws a random seed."""
    if options.get("seed", 0) is None:
        options = {**options, "seed": fresh_seed()}
    for name, value in options.items():
        if name in RENAMED:
            raise _core.InputError(f"there is no option {name}; use {RENAMED[name]}")
        if callable(value):
            raise _core.InputError(
                f"{name} must be a value, not {value!r}; schedules and activations go by name"
            )
    return {name: as_text(value) for name, value in options.items() if value is not None}


def typed(form: str, text: str) -> Any:
    """An option's value, from its text."""
    if form == "N,N,...":
        return [int(part) for part in text.split(",") if part]
    if form == "BOOL":
        return text == "true"
    return text if form == "NAME" or text == "auto" else int(text) if form == "INT" else float(text)


def describe_options(rows: Iterable[tuple[str, str, str, str]]) -> str:
    lines = [
        f"    {name}={typed(form, value)!r}: {text}"
        for name, form, value, text in rows
        if name not in ("algo", "env")
    ]
    return "\n\nOptions, with their defaults:\n" + "\n".join(lines)


class Session:
    """A context manager for one training call: its callbacks, progress bar and signal handling."""

    def __init__(
        self,
        owner: Any,
        callback: Callable[[Any], object] | Sequence[Callable[[Any], object]] | None,
        shows_bar: bool,
        folder: Path | None,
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
        self.bar: Any = None

    def __enter__(self) -> Session:
        stop_threads_first_at_exit()
        self.signals = HeldSignals(self.folder is not None)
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
        if self.bar is not None:
            metrics = self.owner.metrics
            shown = {name: f"{metrics[name]:.4g}" for name in ("episode_return", "loss") if name in metrics}
            self.bar.set_postfix(shown, refresh=False)
            self.bar.update(min(steps, self.bar.total) - self.bar.n)
        return self.signals.received == 0

    def after_step(self) -> bool:
        results = [callback(self.owner) for callback in self.callbacks]
        return all(result is None or bool(result) for result in results)

    def on_evaluation(self, scores: Iterable[tuple[str, float]]) -> None:
        self.owner.evaluation = dict(scores)

    def for_engine(self, overwrite: bool, goes_on: bool) -> _core.Session:
        after_step = self.after_step if self.callbacks else None
        return _core.Session(self.tick, after_step, self.on_evaluation, self.folder, overwrite, goes_on)
