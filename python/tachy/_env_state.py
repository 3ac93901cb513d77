"""The state of an environment and its wrappers, which are called its layers here.

A layer of Gymnasium's own has its state in attributes that this module knows by name. Its other attributes
are its settings, and it counts as restored only if they are as they were. So an attribute that a later
Gymnasium adds can cost a resume its episode, but does not go unnoticed.
"""

from __future__ import annotations

import inspect
import json
import warnings
import zlib
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker
from gymnasium.wrappers.utils import RunningMeanStd

from tachy._plain_data import NotData, dump, load

# A JSON object for each layer, from the outermost in.
Saved = list[dict[str, Any]]

# The attributes of NormalizeObservation and NormalizeReward that outlast an episode.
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
# These attributes have no effect on any step: descriptions, clocks, output buffers and what serves rendering.
IGNORED = {"env", "spec", "_cached_spec", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs"}.union(
    ["metadata", "_metadata", "fullpath", "render_mode", "isopen", "cell_size", "window_size"],
    ["episode_start_time", "episode_start_times", "time_queue", "stacked_obs", "out", "_observations"],
)
# MuJoCo's tasks read these before they step, and mj_getState() leaves them out.
MUJOCO_POSITIONS = ("xpos", "xipos")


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
    """Whether it is one of Gymnasium's own tasks or an Atari game, and no subclass of one."""
    return _has_plain_state(layer) or _is_atari(layer) or _is_from(layer, "gymnasium.envs.box2d.")


def _all_layers(env: Any) -> Iterator[Any]:
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield env
        env = env.env
    yield env


def layers_of(env: Any) -> list[Any]:
    """From the outermost in, without the wrappers that only check or film."""
    return [
        layer
        for layer in _all_layers(env)
        if type(layer) not in (OrderEnforcing, PassiveEnvChecker)
        and not _is_from(layer, "gymnasium.wrappers.rendering", "gymnasium.wrappers.vector.rendering")
    ]


def _offers_state(layer: object) -> bool:
    return hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict")


def may_replay(env: Any) -> bool:
    """Whether old actions would reach only Gymnasium's own code, or code that asks for them."""
    for layer in layers_of(env):
        if getattr(layer, "replays_on_resume", False) is True or is_known_simulator(layer):
            return True
        if not _is_gymnasium_wrapper(layer):
            break
    return False


def needs_replay(env: Any) -> bool:
    """Whether it may be replayed, and has a layer whose state cannot be read."""
    return may_replay(env) and not all(
        _is_gymnasium_wrapper(layer) or _has_plain_state(layer) or _offers_state(layer)
        for layer in layers_of(env)
    )


def renew_box2d_world(env: Any) -> None:
    """Call it before a reset, so that the episode can be replayed.

    Box2D's order of contacts depends on a world's history, and only Gymnasium's lander makes a new one.
    """
    *wrappers, inmost = layers_of(env)
    if _is_from(inmost, "gymnasium.envs.box2d.") and all(map(_is_gymnasium_wrapper, wrappers)):
        inmost._destroy()
        inmost.world = type(inmost.world)(gravity=tuple(inmost.world.gravity))


def _state_names(layer: Any) -> set[str]:
    if _has_plain_state(layer):
        # Pusher's reset() writes into the positions that it starts from.
        return SIMULATOR_STATE | ({"init_qpos"} if type(layer).__name__ == "PusherEnv" else set())
    names = {name for name, value in getattr(layer, "__dict__", {}).items() if type(value) is RunningMeanStd}
    derives_from_one = any(kind.__module__.startswith("gymnasium.wrappers.") for kind in type(layer).__mro__)
    return names | (WRAPPER_STATE if derives_from_one or _is_gymnasium_wrapper(layer) else RANDOM_STATE)


def settings_of(layer: Any) -> dict[str, Any]:
    """Its attributes that are not state. It raises NotData for a user's layer that holds other objects."""
    is_known = is_known_simulator(layer) or _is_gymnasium_wrapper(layer)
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
            except NotData:
                if not is_known:
                    raise
    if _is_mujoco(layer):
        import mujoco

        model = np.zeros(mujoco.mj_sizeModel(layer.model), np.uint8)
        mujoco.mj_saveModel(layer.model, None, model)
        settings["model"] = zlib.crc32(model.data)
    if _is_atari(layer):
        settings["ale"] = layer.ale.getFloat("repeat_action_probability")
    return settings


def _checksum_of_settings(layer: Any) -> int | None:
    """None if the layer may have state that is neither saved nor seen by the checksum."""
    if not (_has_plain_state(layer) or isinstance(layer, gymnasium.Wrapper | VectorWrapper | SyncVectorEnv)):
        return None
    try:
        return zlib.crc32(json.dumps(settings_of(layer)).encode())
    except (NotData, RecursionError):
        return None


def _save_layer(layer: Any) -> dict[str, Any]:
    attributes = getattr(layer, "__dict__", {})
    saved: dict[str, Any] = {"type": type(layer).__name__}
    try:
        names = sorted(_state_names(layer) & attributes.keys())
        saved["attributes"] = {name: dump(attributes[name]) for name in names}
    except NotData:
        return saved
    if _offers_state(layer):
        try:
            saved["offered"] = dump(layer.state_dict())
        except Exception as error:  # the weights matter more than the episode
            cause = f"holds a {error}" if isinstance(error, NotData) else f"raised {error!r}"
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
    if "offered" in saved and _offers_state(layer):
        layer.load_state_dict(load(saved["offered"]))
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
    """Before the first reset, only wrappers have a state.

    Without the settings it is quick, but restore() then cannot vouch for the result.
    """
    result = []
    for layer in layers_of(env):
        is_wrapper = isinstance(layer, gymnasium.Wrapper | VectorWrapper)
        saved: dict[str, Any] = (
            _save_layer(layer) if has_started or is_wrapper else {"type": type(layer).__name__}
        )
        if has_started and with_settings and "attributes" in saved and not _offers_state(layer):
            saved["settings"] = _checksum_of_settings(layer)
        if type(layer) is SyncVectorEnv:
            saved["envs"] = [save(each, has_started) for each in layer.envs]
        result.append(saved)
    return result


def has_same_layers(env: Any, saved: Saved) -> bool:
    return [type(layer).__name__ for layer in layers_of(env)] == [each["type"] for each in saved]


def restore(env: Any, saved: Saved) -> bool:
    """Restores what it can, and gives whether that was everything. It neither resets nor steps."""
    is_whole = has_same_layers(env, saved)
    left = list(saved)
    for layer in layers_of(env):
        own = next((each for each in left if each["type"] == type(layer).__name__), None)
        if own is None:
            continue
        left.remove(own)
        is_whole &= ("offered" in own and _offers_state(layer)) or (
            own.get("settings") is not None and own["settings"] == _checksum_of_settings(layer)
        )
        _restore_layer(layer, own)
        if type(layer) is SyncVectorEnv:
            is_whole &= all([restore(*pair) for pair in zip(layer.envs, own["envs"], strict=True)])
    for layer in _all_layers(env):
        if is_whole and isinstance(layer, OrderEnforcing):
            layer._has_reset = True
    return is_whole


def _own_statistics(layer: Any) -> dict[str, RunningMeanStd]:
    attributes = getattr(layer, "__dict__", {})
    return {name: value for name, value in attributes.items() if type(value) is RunningMeanStd}


def statistics_of(env: Any) -> dict[str, RunningMeanStd]:
    """Its wrappers' running means and variances, by attribute. A batch gives its first environment's."""
    found: dict[str, RunningMeanStd] = {}
    for layer in layers_of(env):
        found |= _own_statistics(layer)
        if isinstance(layer, SyncVectorEnv):
            found |= statistics_of(layer.envs[0])
    return found


def statistics_in(saved: Saved) -> dict[str, RunningMeanStd]:
    """What statistics_of() gave when the environment was saved."""
    found: dict[str, RunningMeanStd] = {}
    for layer in saved:
        attributes = {name: load(value) for name, value in layer.get("attributes", {}).items()}
        found |= {name: value for name, value in attributes.items() if type(value) is RunningMeanStd}
        if "envs" in layer:
            found |= statistics_in(layer["envs"][0])
    return found


def catch_up(own: RunningMeanStd, other: RunningMeanStd | None) -> None:
    """`own` becomes a copy of `other`, if that has seen more samples of the same shape."""
    if other is not None and np.size(other.mean) == np.size(own.mean) and other.count > own.count:
        vars(own).update(deepcopy(vars(other)))


def adopt_statistics(env: Any, statistics: dict[str, RunningMeanStd]) -> None:
    for layer in layers_of(env):
        for name, own in _own_statistics(layer).items():
            catch_up(own, statistics.get(name))
        for each in layer.envs if isinstance(layer, SyncVectorEnv) else ():
            adopt_statistics(each, statistics)
