"""Translates the arguments of Stable-Baselines3's constructors into tachy's options."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tachy import nn
from tachy._core import InputError

# The arguments that are taken only at their defaults.
UNSUPPORTED = (
    "rollout_buffer_class",
    "rollout_buffer_kwargs",
    "use_rms_prop",
    "use_sde_at_warmup",
    "sub_sampling_factor",
    "stats_window_size",
    "_init_setup_model",
)
# The entries of policy_kwargs that are options under the same names.
OF_POLICY = (
    "net_arch",
    "log_std_init",
    "n_critics",
    "n_quantiles",
    "share_features_extractor",
    "normalize_images",
    "lstm_hidden_size",
    "n_lstm_layers",
    "shared_lstm",
    "batch_norm_momentum",
    "renorm_warmup_steps",
)
ENCODERS = {"Mlp": "mlp", "Cnn": "nature-cnn", "MultiInput": "auto"}
# Each schedule, as a function of the share of training that is left.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda left: 1,
    "linear": lambda left: left,
    "cosine": lambda left: (1 - math.cos(math.pi * left)) / 2,
}


class HerReplayBuffer:
    """As `replay_buffer_class`, chooses hindsight replay. Stable-Baselines3's own class does too."""


def _refuse(what: str, remedy: str = "") -> InputError:
    return InputError(f"tachy does not support {what}" + (remedy and f"; {remedy}"))


def _schedule(name: str, function: Any) -> dict[str, Any]:
    first, points = float(function(1.0)), np.linspace(0, 1, 1001).tolist()
    for kind, shape in SCHEDULES.items():
        if all(abs(function(left) - first * shape(left)) <= 1e-6 * first for left in points):
            return {name: first, f"{name}_schedule": kind}
    raise _refuse(f"this function as {name}", "a schedule is constant, or falls to 0 as a line or a cosine")


def _noise(noise: Any) -> dict[str, Any]:
    if noise is None:
        return {"noise_std": 0}
    kinds = {"NormalActionNoise": "normal", "OrnsteinUhlenbeckActionNoise": "ornstein-uhlenbeck"}
    if (
        type(noise).__name__ not in kinds
        or np.any(noise._mu)
        or np.ptp(noise._sigma) != 0
        or (getattr(noise, "_theta", 0.15), getattr(noise, "_dt", 0.01)) != (0.15, 0.01)
        or getattr(noise, "initial_noise", None) is not None
    ):
        raise _refuse(
            f"the action_noise {noise!r}",
            "give a NormalActionNoise or an OrnsteinUhlenbeckActionNoise with only a mean of 0 and one sigma",
        )
    return {"noise_type": kinds[type(noise).__name__], "noise_std": np.ravel(noise._sigma)[0]}


def _replay(kind: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    name = getattr(kind, "__name__", kind)
    if name not in (None, "ReplayBuffer", "DictReplayBuffer", "HerReplayBuffer"):
        raise _refuse(f"the replay_buffer_class {name}")
    options: dict[str, Any] = {"replay": "her"} if name == "HerReplayBuffer" else {}
    for key, value in arguments.items():
        if key in ("n_sampled_goal", "goal_selection_strategy"):
            options[key] = getattr(value, "name", value).lower() if key != "n_sampled_goal" else value
        elif (key, value) not in (("copy_info_dict", False), ("handle_timeout_termination", True)):
            raise _refuse(f"{key}={value!r} in replay_buffer_kwargs")
    return options


def _policy(arguments: Mapping[str, Any]) -> dict[str, Any]:
    left = {key: value for key, value in arguments.items() if value is not None}
    options = {key: left.pop(key) for key in OF_POLICY if key in left}
    if "activation_fn" in left:
        kind = left.pop("activation_fn")
        options["activation"] = getattr(kind, "__name__", str(kind)).lower().replace("leaky", "leaky_")
    if "ortho_init" in left:
        options["init"] = "orthogonal" if left.pop("ortho_init") else "pytorch"
    if left.pop("enable_critic_lstm", not options.get("shared_lstm")) == bool(options.get("shared_lstm")):
        raise _refuse(
            "that enable_critic_lstm", "the critic has an LSTM of its own unless shared_lstm is set"
        )
    extractor, of_extractor = (
        left.pop("features_extractor_class", None),
        left.pop("features_extractor_kwargs", {}),
    )
    if getattr(extractor, "__name__", None) == "NatureCNN" and not issubclass(extractor, nn.Module):
        options["encoder"], extractor = "nature-cnn", None
    if extractor is not None:
        if isinstance(extractor, type) and not issubclass(extractor, nn.Module):
            raise _refuse(
                f"the features_extractor_class {extractor.__name__}",
                "write it as a tachy.nn.Module that is made from (observation_space, rng)",
            )
        options["encoder"] = functools.partial(extractor, **of_extractor) if of_extractor else extractor
    else:
        for key, value in of_extractor.items():
            if key not in ("features_dim", "cnn_output_dim"):
                raise _refuse(f"{key} in features_extractor_kwargs")
            options["features_dim"] = value
    for key in left:
        raise _refuse(f"{key} in policy_kwargs")
    return options


def encoder_of(policy: Any, is_recurrent: bool) -> str:
    names = {f"{kind}{'Lstm' * is_recurrent}Policy": encoder for kind, encoder in ENCODERS.items()}
    if not isinstance(policy, str) or policy not in names:
        raise InputError(f"the policy must be one of {', '.join(names)}, not {policy!r}")
    return names[policy]


def options_of(algo: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The options for the arguments in `given`. Those that are not Stable-Baselines3's pass unchanged."""
    left = dict(given)
    options = _policy(left.pop("policy_kwargs", None) or {})
    options |= _replay(left.pop("replay_buffer_class", None), left.pop("replay_buffer_kwargs", None) or {})
    left.pop("optimize_memory_usage", None)  # a frame is always stored once
    if "action_noise" in left and algo in ("td3", "ddpg"):
        options |= _noise(left.pop("action_noise"))
    for name in (*UNSUPPORTED, "action_noise", *(() if algo == "dqn" else ("target_update_interval",))):
        if name in defaults and left.pop(name, defaults[name]) != defaults[name]:
            raise _refuse(f"{name}={given[name]!r} in {algo.upper()}")
    for name in ("learning_rate", "clip_range"):
        if callable(left.get(name)):
            options |= _schedule(name, left.pop(name))
    if isinstance(left.get("train_freq"), tuple):
        left["train_freq"], unit = left["train_freq"]
        if getattr(unit, "value", unit) != "step":
            raise _refuse("a train_freq in episodes")
    if left.get("max_grad_norm", 0) is None:
        left["max_grad_norm"] = 0
    return options | left
