"""The classes of Stable-Baselines3 and sb3-contrib with their own signatures, on tachy's algorithms."""

from __future__ import annotations

import inspect
import itertools
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from tachy import _algorithms
from tachy._agent import Agent
from tachy._core import InputError
from tachy._misuse import constructor
from tachy._sb3_options import HerReplayBuffer, encoder_of, options_of
from tachy._training import AnyPath, full_path
from tachy._vec_env import as_gymnasium

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = [
    "A2C",
    "DDPG",
    "DQN",
    "PPO",
    "QRDQN",
    "SAC",
    "TD3",
    "TQC",
    "TRPO",
    "CrossQ",
    "HerReplayBuffer",
    "MaskablePPO",
    "RecurrentPPO",
]

# The arguments that a model keeps as attributes, since they are not options.
_NOTES: tuple[str, ...] = ("verbose", "tensorboard_log")

# Runs of parameters that several signatures have, with their defaults.
_LOGGING = {"stats_window_size": 100, "tensorboard_log": None, "policy_kwargs": None, "verbose": 0}
_LAST = _LOGGING | {"seed": None, "device": "auto", "_init_setup_model": True}
_SDE = {"use_sde": False, "sde_sample_freq": -1}
_ROLLOUT_BUFFER = {"rollout_buffer_class": None, "rollout_buffer_kwargs": None}
_REPLAY_BUFFER = {"replay_buffer_class": None, "replay_buffer_kwargs": None, "optimize_memory_usage": False}
_PPO = {"learning_rate": 3e-4, "n_steps": 2048, "batch_size": 64, "n_epochs": 10, "gamma": 0.99}
_PPO_LOSS = {"gae_lambda": 0.95, "clip_range": 0.2, "clip_range_vf": None, "normalize_advantage": True}
_COEFFICIENTS = {"ent_coef": 0.0, "vf_coef": 0.5, "max_grad_norm": 0.5}
_REPLAY = {"learning_rate": 1e-3, "buffer_size": 1_000_000, "learning_starts": 100, "batch_size": 256}
_UPDATES = {"tau": 0.005, "gamma": 0.99, "train_freq": 1, "gradient_steps": 1}
_ENTROPY = {"ent_coef": "auto", "target_update_interval": 1, "target_entropy": "auto"}


def _parameters(*runs: dict[str, Any], without: tuple[str, ...] = (), **defaults: Any) -> dict[str, Any]:
    """Joins runs of parameters, and changes some of their defaults."""
    joined = {name: value for run in (*runs, _LAST) for name, value in run.items()}
    return {name: defaults.get(name, value) for name, value in joined.items() if name not in without}


def _model_path(path: AnyPath) -> Path:
    """A name without a suffix gets one, as in Stable-Baselines3."""
    path = full_path(path)
    return path if path.suffix else path.with_suffix(".safetensors")


def _warn_of_rollout_hooks(callback: Any) -> None:
    for kind in type(callback).__mro__:
        hooks = sorted(vars(kind).keys() & {"_on_rollout_start", "_on_rollout_end"})
        if hooks and not kind.__module__.startswith("stable_baselines3."):
            warnings.warn(f"tachy does not call {kind.__name__}.{hooks[0]}(); use _on_step()", stacklevel=3)
    for inner in getattr(callback, "callbacks", ()):
        _warn_of_rollout_hooks(inner)


class _Model(Agent):
    """Takes Stable-Baselines3's arguments, and any of tachy's options as further keywords."""

    # The parameters after `policy` and `env`, in their order.
    _defaults: ClassVar[dict[str, Any]]
    # The options that make this class of tachy's algorithm, and those that its CnnPolicy adds.
    _implied: ClassVar[dict[str, Any]] = {}
    _with_cnn: ClassVar[dict[str, Any]] = {}
    __signature__: ClassVar[inspect.Signature]

    env: Any = None
    verbose = 0
    tensorboard_log: AnyPath | None = None
    _logger: Any = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        defaults = {"policy": inspect.Parameter.empty, "env": inspect.Parameter.empty} | cls._defaults
        parameters = [inspect.Parameter(name, kind, default=value) for name, value in defaults.items()]
        cls.__signature__ = inspect.Signature(
            [*parameters, inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)]
        )

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        bound = dict(self.__signature__.bind(*arguments, **keywords).arguments)
        given = bound.pop("options", {}) | bound
        policy, env = given.pop("policy"), given.pop("env")
        notes = {name: given.pop(name, self._defaults[name]) for name in _NOTES}
        options = {"encoder": encoder_of(policy, "recurrent" in self._implied), "preset": False}
        if not given.keys() & {"out", "eval_env", "eval_every"}:
            options["eval_episodes"] = 0
        translated = options_of(self.algo, given, self._defaults)
        if translated.get("encoder", options["encoder"]) == "nature-cnn":
            options |= self._with_cnn
        defaults = {name: self._defaults[name] for name in self._defaults.keys() - notes.keys()}
        options |= options_of(self.algo, defaults, self._defaults) | self._implied | translated
        self._make(as_gymnasium(env), options)
        vars(self).update(notes, env=None if isinstance(env, str) else env)

    def learn(  # type: ignore[override]
        self,
        total_timesteps: float,
        callback: Any = None,
        log_interval: int | None = None,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Trains for `total_timesteps` more steps, and to the end of a rollout. The count is never reset."""
        options = self.options
        if "gae_lambda" in options and total_timesteps > 0:
            rollout = options["n_steps"] * options["n_envs"]
            total_timesteps = math.ceil((self.steps + total_timesteps) / rollout) * rollout - self.steps
        if self.tensorboard_log is not None and self._folder is None:
            name = tb_log_name or type(self).__name__
            folders = (full_path(self.tensorboard_log) / f"{name}_{i}" for i in itertools.count(1))
            self._folder = next(folder for folder in folders if not folder.exists())
        callbacks = list(callback) if isinstance(callback, list | tuple) else [callback] if callback else []
        objects = [each for each in callbacks if hasattr(each, "on_step")]
        known = {"self": self, "total_timesteps": self.steps + total_timesteps, "tb_log_name": tb_log_name}
        for each in objects:
            _warn_of_rollout_hooks(each)
            each.init_callback(self)
            each.on_training_start(known, {})

        def after_step(each: Any) -> Callable[[Any], object]:
            return lambda _: bool(each.on_step()) if each in objects else each(known, {})

        super().learn(total_timesteps, list(map(after_step, callbacks)), progress_bar or self.verbose > 0)
        for each in objects:
            each.on_training_end()
        return self

    def save(self, path: AnyPath) -> None:
        """Writes tachy's model file, and makes its folder."""
        _model_path(path).parent.mkdir(parents=True, exist_ok=True)
        super().save(_model_path(path))

    @constructor
    def load(cls, path: AnyPath, env: Any = None, device: str = "auto", **options: Any) -> Self:
        """Reads a file from save(). Without `env` the model only predicts."""
        names = [full_path(path), _model_path(path)]
        if names[0].suffix == ".zip":  # what Stable-Baselines3 would have added
            names.append(names[0].with_suffix(".safetensors"))
        notes = {name: options.pop(name) for name in _NOTES if name in options}
        options = options_of(cls.algo, options, cls._defaults) | (
            {} if device == "auto" else {"device": device}
        )
        found = next((name for name in names if name.is_file()), names[0])
        model = super().load(found, None if env is None else as_gymnasium(env), **options)
        vars(model).update(notes, env=None if isinstance(env, str) else env)
        return model

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"env": None, "_logger": None}

    def get_env(self) -> Any:
        """The environment as a VecEnv. Unless it was given as one, this needs Stable-Baselines3."""
        if self.env is None and "env" in self.options:
            from tachy._make_env import make_env

            self.env = make_env(self.options["env"])
        if self.env is not None and not hasattr(self.env, "env_method"):
            from stable_baselines3.common.vec_env import DummyVecEnv

            self.env = DummyVecEnv([self.env if callable(self.env) else lambda: self.env])
        return self.env

    def get_vec_normalize_env(self) -> Any:
        layer = self.env
        while hasattr(layer, "venv") and type(layer).__name__ != "VecNormalize":
            layer = layer.venv
        return layer if hasattr(layer, "venv") else None

    @property
    def logger(self) -> Any:
        """Stable-Baselines3's logger, for what callbacks record. tachy's own values are in `metrics`."""
        if self._logger is None:
            from stable_baselines3.common import logger

            outputs = ["stdout"] * (self.verbose > 0) + ["tensorboard"] * (self.tensorboard_log is not None)
            folder = "" if self._folder is None else f"{self._folder}_callbacks"
            formats = [logger.make_output_format(each, folder or ".") for each in outputs]
            self._logger = logger.Logger(folder or None, formats)
        return self._logger


class PPO(_Model, _algorithms.PPO):
    _defaults = _parameters(_PPO, _PPO_LOSS, _COEFFICIENTS, _SDE, _ROLLOUT_BUFFER, {"target_kl": None})
    _with_cnn: ClassVar[dict[str, Any]] = {"net_arch": []}


class RecurrentPPO(PPO):
    _defaults = _parameters(PPO._defaults, without=tuple(_ROLLOUT_BUFFER), n_steps=128, batch_size=128)
    _implied: ClassVar[dict[str, Any]] = {"recurrent": "lstm"}


class MaskablePPO(PPO):
    _defaults = _parameters(PPO._defaults, without=tuple(_SDE))
    _implied: ClassVar[dict[str, Any]] = {"action_masks": True}

    def learn(  # type: ignore[override]
        self,
        total_timesteps: float,
        callback: Any = None,
        log_interval: int | None = None,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        use_masking: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        if not use_masking:
            raise InputError("tachy does not support use_masking=False; train a PPO instead")
        return super().learn(
            total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
        )


class A2C(_Model, _algorithms.A2C):
    _defaults = _parameters(
        {"learning_rate": 7e-4, "n_steps": 5, "gamma": 0.99, "gae_lambda": 1.0},
        _COEFFICIENTS,
        {"rms_prop_eps": 1e-5, "use_rms_prop": True},
        _SDE,
        _ROLLOUT_BUFFER,
        {"normalize_advantage": False},
    )
    _with_cnn = PPO._with_cnn


class TRPO(_Model, _algorithms.TRPO):
    _defaults = _parameters(
        {"learning_rate": 1e-3, "n_steps": 2048, "batch_size": 128, "gamma": 0.99},
        {"cg_max_steps": 15, "cg_damping": 0.1, "line_search_shrinking_factor": 0.8},
        {"line_search_max_iter": 10, "n_critic_updates": 10, "gae_lambda": 0.95},
        _SDE,
        _ROLLOUT_BUFFER,
        {"normalize_advantage": True, "target_kl": 0.01, "sub_sampling_factor": 1},
    )
    _with_cnn = PPO._with_cnn


_OFF_POLICY = (_REPLAY, _UPDATES, {"action_noise": None}, _REPLAY_BUFFER, {"n_steps": 1})
_SDE_OFF_POLICY = _SDE | {"use_sde_at_warmup": False}


class SAC(_Model, _algorithms.SAC):
    _defaults = _parameters(*_OFF_POLICY, _ENTROPY, _SDE_OFF_POLICY, learning_rate=3e-4)


class TQC(_Model, _algorithms.TQC):
    _defaults = _parameters(
        *_OFF_POLICY, _ENTROPY, {"top_quantiles_to_drop_per_net": 2}, _SDE_OFF_POLICY, learning_rate=3e-4
    )


class CrossQ(_Model, _algorithms.CrossQ):
    _defaults = _parameters(
        *_OFF_POLICY,
        _ENTROPY,
        {"policy_delay": 3},
        _SDE_OFF_POLICY,
        without=("tau", "target_update_interval"),
    )


class TD3(_Model, _algorithms.TD3):
    _defaults = _parameters(
        *_OFF_POLICY, {"policy_delay": 2, "target_policy_noise": 0.2, "target_noise_clip": 0.5}
    )
    _with_cnn: ClassVar[dict[str, Any]] = {"net_arch": [256, 256]}


class DDPG(_Model, _algorithms.DDPG):
    _defaults = _parameters(*_OFF_POLICY, without=("stats_window_size",))
    _with_cnn = TD3._with_cnn


class DQN(_Model, _algorithms.DQN):
    _defaults = _parameters(
        *_OFF_POLICY,
        {"target_update_interval": 10_000, "exploration_fraction": 0.1, "exploration_initial_eps": 1.0},
        {"exploration_final_eps": 0.05, "max_grad_norm": 10},
        without=("action_noise",),
        learning_rate=1e-4,
        batch_size=32,
        tau=1.0,
        train_freq=4,
    )
    _with_cnn = PPO._with_cnn


class QRDQN(DQN):
    _defaults = _parameters(
        DQN._defaults,
        learning_rate=5e-5,
        exploration_fraction=0.005,
        exploration_final_eps=0.01,
        max_grad_norm=None,
    )
    _implied: ClassVar[dict[str, Any]] = {"n_quantiles": 200}
