"""Saves and restores the state of an environment and its wrappers. A "layer" here is any one of them.

The state of Gymnasium's own layers is in attributes that this module lists by name. Their other attributes
are settings, and a layer counts as restored only if a checksum of those is unchanged. So state that a later
Gymnasium adds makes a resume start a new episode, and never diverge silently.
"""

from __future__ import annotations

import inspect
import json
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import NormalizeReward, OrderEnforcing, PassiveEnvChecker, vector
from gymnasium.wrappers.utils import RunningMeanStd

from tachy._plain_data import UnstorableError, dump, load

# A JSON object for each layer, from the outermost in.
Saved = list[dict[str, Any]]
# The running means and variances of normalizing wrappers, by attribute name.
Statistics = dict[str, RunningMeanStd]

# The attributes of NormalizeObservation and NormalizeReward that carry over between episodes.
STATISTICS = ("obs_rms", "return_rms", "discounted_reward")
RANDOM_STATE = {"_np_random", "_np_random_seed"}
WRAPPER_STATE = RANDOM_STATE.union(
    STATISTICS,
    ["accumulated_reward", "_elapsed_steps", "autoreset", "timesteps"],
    ["episode_count", "episode_returns", "episode_lengths", "prev_dones", "return_queue", "length_queue"],
    ["observation_queue", "obs_queue", "padding_value", "_obs_buffer", "obs_buffer", "lives", "game_over"],
    ["last_action", "is_sticky_actions", "num_repeats", "repeats_taken"],
    ["_env_obs", "_autoreset_envs", "_terminations", "_truncations", "_rewards"],
)
SIMULATOR_STATE = RANDOM_STATE.union(
    ["state", "last_u", "steps_beyond_terminated", "steps", "prev_done"],
    ["s", "lastaction", "fickle_step", "taxi_orientation"],
    ["dealer", "player", "dealer_top_card_suit", "dealer_top_card_value_str"],
    ["goal", "goal_pos", "cylinder_pos"],
)
# These attributes have no effect on any step: metadata, timers, output buffers and rendering.
IGNORED = {"env", "spec", "_cached_spec", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs"}.union(
    ["metadata", "_metadata", "fullpath", "render_mode", "isopen", "cell_size", "window_size"],
    ["episode_start_time", "episode_start_times", "time_queue", "stacked_obs", "out", "_observations"],
)
# MuJoCo's tasks read these before they step, and mj_getState() leaves them out.
MUJOCO_POSITIONS = ("xpos", "xipos")


def _attributes(layer: object) -> dict[str, Any]:
    return getattr(layer, "__dict__", {})


def _is_wrapper(layer: object) -> bool:
    return isinstance(layer, gymnasium.Wrapper | VectorWrapper)


def _is_from(layer: object, *packages: str) -> bool:
    return type(layer).__module__.startswith(packages)


def _is_gymnasium_wrapper(layer: object) -> bool:
    return type(layer) in (gymnasium.Wrapper, VectorWrapper, SyncVectorEnv) or _is_from(
        layer, "gymnasium.wrappers."
    )


def _is_mujoco(layer: object) -> bool:
    return _is_from(layer, "gymnasium.envs.mujoco.") and hasattr(layer, "mujoco_renderer")


def _has_plain_state(layer: object) -> bool:
    return _is_mujoco(layer) or _is_from(layer, "gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.")


def _is_atari(layer: object) -> bool:
    return type(layer).__module__ == "ale_py.env"


def is_known_simulator(layer: object) -> bool:
    """Whether `layer` is one of Gymnasium's own tasks or an Atari game, and not a subclass of one."""
    return _has_plain_state(layer) or _is_atari(layer) or _is_from(layer, "gymnasium.envs.box2d.")


def _is_gymnasiums_own(layer: object) -> bool:
    return is_known_simulator(layer) or _is_gymnasium_wrapper(layer)


def inner_envs(env: Any) -> list[Any]:
    """The environment that a wrapper wraps, or the sub-environments of a SyncVectorEnv."""
    return [env.env] if _is_wrapper(env) else list(env.envs) if isinstance(env, SyncVectorEnv) else []


def _all_layers(env: Any) -> Iterator[Any]:
    while _is_wrapper(env):
        yield env
        env = env.env
    yield env


def layers_of(env: Any) -> list[Any]:
    """The layers of `env` from the outermost in, except wrappers that only validate or render."""
    return [
        layer
        for layer in _all_layers(env)
        if type(layer) not in (OrderEnforcing, PassiveEnvChecker)
        and not _is_from(layer, "gymnasium.wrappers.rendering", "gymnasium.wrappers.vector.rendering")
    ]


def own_masks_of(env: Any) -> Callable[[], Any] | None:
    """A function that reads action_masks, a method or an attribute, of the outermost layer that has it."""
    layer = next((each for each in layers_of(env) if _has_action_masks(each)), None)

    def read() -> Any:
        masks = getattr(layer, "action_masks", None)
        return masks() if callable(masks) else masks

    return None if layer is None else read


def _has_action_masks(layer: object) -> bool:
    return hasattr(type(layer), "action_masks") or hasattr(layer, "action_masks")


def may_have_masks(env: Any) -> bool:
    """False if it is all Gymnasium's own code, whose only masks are in the infos of its toy-text tasks."""
    return (
        not _is_gymnasiums_own(env)
        or _is_from(env, "gymnasium.envs.toy_text.")
        or _has_action_masks(env)
        or any(map(may_have_masks, inner_envs(env)))
    )


def _has_state_dict(layer: object) -> bool:
    return hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict")


def may_replay(env: Any) -> bool:
    """Whether replayed actions would reach only Gymnasium's own code, or code that sets replays_on_resume."""
    for layer in layers_of(env):
        if getattr(layer, "replays_on_resume", False) is True or is_known_simulator(layer):
            return True
        if not _is_gymnasium_wrapper(layer):
            break
    return False


def needs_replay(env: Any) -> bool:
    """Whether `env` may be replayed, and has a layer whose state cannot be read."""
    return may_replay(env) and not all(
        _is_gymnasium_wrapper(layer) or _has_plain_state(layer) or _has_state_dict(layer)
        for layer in layers_of(env)
    )


def renew_box2d_world(env: Any) -> None:
    """Replaces a Box2D task's world before a reset, so that the episode can be replayed.

    Box2D's order of contacts depends on a world's history, and only Gymnasium's lander makes a new one.
    """
    *wrappers, unwrapped = layers_of(env)
    if _is_from(unwrapped, "gymnasium.envs.box2d.") and all(map(_is_gymnasium_wrapper, wrappers)):
        unwrapped._destroy()
        unwrapped.world = type(unwrapped.world)(gravity=tuple(unwrapped.world.gravity))


def _state_names(layer: Any) -> set[str]:
    if _has_plain_state(layer):
        # Pusher's reset() writes into the positions that it starts from.
        return SIMULATOR_STATE | ({"init_qpos"} if type(layer).__name__ == "PusherEnv" else set())
    names = set(statistics_among(_attributes(layer)))
    is_subclass = any(kind.__module__.startswith("gymnasium.wrappers.") for kind in type(layer).__mro__)
    return names | (WRAPPER_STATE if is_subclass or _is_gymnasium_wrapper(layer) else RANDOM_STATE)


def settings_of(layer: Any) -> dict[str, Any]:
    """The attributes of `layer` that are not state. For a user's layer, it may raise UnstorableError."""
    is_known = _is_gymnasiums_own(layer)
    names = vars(layer).keys() - _state_names(layer) - IGNORED
    if is_known_simulator(layer) and not _has_plain_state(layer):
        arguments = inspect.signature(type(layer).__init__).parameters
        names = {name for name in names if name.lstrip("_") in arguments or callable(vars(layer)[name])}
    settings: dict[str, Any] = {}
    for name in sorted(names):
        value = vars(layer)[name]
        if inspect.isroutine(value):
            settings[name] = ["function", getattr(value, "__qualname__", "")]
        elif isinstance(value, gymnasium.Space | np.dtype) or (is_known and name == "P"):
            settings[name] = zlib.crc32(repr(value).encode())
        elif value is not None:
            try:
                settings[name] = dump(value)
            except UnstorableError:
                if not is_known:
                    raise
    if _is_mujoco(layer):
        settings["model"] = zlib.crc32(layer.model.__getstate__())
    if _is_atari(layer):
        settings["ale"] = layer.ale.getFloat("repeat_action_probability")
    return settings


def _checksum_of_settings(layer: Any) -> int | None:
    """A checksum of settings_of(), or None if the layer may have state that is neither saved nor in it."""
    if not (_has_plain_state(layer) or _is_wrapper(layer) or isinstance(layer, SyncVectorEnv)):
        return None
    try:
        return zlib.crc32(json.dumps(settings_of(layer)).encode())
    except (UnstorableError, RecursionError):
        return None


def _save_layer(layer: Any) -> dict[str, Any]:
    attributes = _attributes(layer)
    saved: dict[str, Any] = {"type": type(layer).__name__}
    try:
        names = sorted(_state_names(layer) & attributes.keys())
        saved["attributes"] = {name: dump(attributes[name]) for name in names}
    except UnstorableError:
        return saved
    if _has_state_dict(layer):
        try:
            saved["state_dict"] = dump(layer.state_dict())
        except Exception as error:  # losing the episode is better than losing the checkpoint
            cause = f"holds a {error}" if isinstance(error, UnstorableError) else f"raised {error!r}"
            warnings.warn(
                f"{saved['type']}.state_dict() {cause}, so a resume will start a new episode", stacklevel=1
            )
    if _is_mujoco(layer):
        import mujoco

        parts = mujoco.mjtState.mjSTATE_INTEGRATION
        physics = np.zeros(mujoco.mj_stateSize(layer.model, parts))
        mujoco.mj_getState(layer.model, layer.data, physics, parts)
        saved["mujoco"] = dump([physics, *(getattr(layer.data, name) for name in MUJOCO_POSITIONS)])
    if _is_atari(layer):
        saved["atari"] = dump(layer.clone_state(include_rng=True).__getstate__())
    return saved


def _restore_layer(layer: Any, saved: dict[str, Any]) -> None:
    for name in _state_names(layer) & saved.get("attributes", {}).keys():
        setattr(layer, name, load(saved["attributes"][name]))
    if "state_dict" in saved and _has_state_dict(layer):
        layer.load_state_dict(load(saved["state_dict"]))
    if "mujoco" in saved and _is_mujoco(layer) and saved.get("settings") == _checksum_of_settings(layer):
        import mujoco

        physics, *positions = load(saved["mujoco"])
        mujoco.mj_setState(layer.model, layer.data, physics, mujoco.mjtState.mjSTATE_INTEGRATION)
        for name, values in zip(MUJOCO_POSITIONS, positions, strict=True):
            getattr(layer.data, name)[:] = values
    if "atari" in saved and _is_atari(layer):
        from ale_py import ALEState

        state = ALEState.__new__(ALEState)
        state.__setstate__(load(saved["atari"]))
        layer.restore_state(state)


def save(env: Any, has_started: bool, with_settings: bool = True) -> Saved:
    """The state of each layer. Before the first reset (`has_started`), only wrappers have one.

    Leaving out the settings is faster, but restore() then cannot verify that it was exact.
    """
    result = []
    for layer in layers_of(env):
        saved: dict[str, Any] = {"type": type(layer).__name__}
        if has_started or _is_wrapper(layer):
            saved |= _save_layer(layer)
        if has_started and with_settings and "attributes" in saved and not _has_state_dict(layer):
            saved["settings"] = _checksum_of_settings(layer)
        if type(layer) is SyncVectorEnv:
            saved["envs"] = [save(each, has_started) for each in layer.envs]
        result.append(saved)
    return result


def has_layers(env: Any, saved: Saved) -> bool:
    return [type(layer).__name__ for layer in layers_of(env)] == [each["type"] for each in saved]


def restore(env: Any, saved: Saved) -> bool:
    """Restores as much as it can without a reset or a step, and returns whether that was exact."""
    is_exact = has_layers(env, saved)
    unmatched = list(saved)
    for layer in layers_of(env):
        own = next((each for each in unmatched if each["type"] == type(layer).__name__), None)
        if own is None:
            continue
        unmatched.remove(own)
        is_exact &= ("state_dict" in own and _has_state_dict(layer)) or (
            own.get("settings") is not None and own["settings"] == _checksum_of_settings(layer)
        )
        _restore_layer(layer, own)
        if type(layer) is SyncVectorEnv:
            is_exact &= all([restore(*pair) for pair in zip(layer.envs, own["envs"], strict=True)])
    for layer in _all_layers(env):
        if is_exact and isinstance(layer, OrderEnforcing):
            layer._has_reset = True
    return is_exact


def statistics_among(attributes: Mapping[str, Any]) -> Statistics:
    return {name: value for name, value in attributes.items() if type(value) is RunningMeanStd}


def all_statistics(env: Any) -> Iterator[tuple[str, RunningMeanStd]]:
    """Every wrapper's running statistics. Sub-environment 0 comes last, so that a dict keeps its values."""
    yield from statistics_among(_attributes(env)).items()
    for inner in reversed(inner_envs(env)):
        yield from all_statistics(inner)


def clear_discounted_rewards(env: Any) -> None:
    """Makes each NormalizeReward, for one environment or for a vector, forget its current episodes."""
    for name in ("discounted_reward", "accumulated_reward"):
        if isinstance(env, NormalizeReward | vector.NormalizeReward) and name in vars(env):
            setattr(env, name, np.zeros_like(getattr(env, name)))
    for inner in inner_envs(env):
        clear_discounted_rewards(inner)


def copy_statistic(
    to: RunningMeanStd, source: RunningMeanStd | None, only_if_more_samples: bool = True
) -> None:
    """Overwrites `to` with `source`, if that exists and has the same size."""
    if source is None or np.size(source.mean) != np.size(to.mean):
        return
    if source.count > to.count or not only_if_more_samples:
        vars(to).update(deepcopy(vars(source)))
