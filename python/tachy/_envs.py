"""Turns an `env` argument (an id, an environment of any kind, or a factory) into a name and adapters."""

from __future__ import annotations

import difflib
import inspect
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from tachy import _core
from tachy._adapters import Adapter, EnvAdapter, no_id_error
from tachy._atari import is_atari_id, make_atari
from tachy._core import InputError
from tachy._env_state import is_known_simulator, layers_of, settings_of
from tachy._minigrid import is_minigrid_id, make_minigrid
from tachy._pettingzoo import ParallelAdapter, is_multi_agent
from tachy._plain_data import load
from tachy._vector_envs import VectorAdapter


def _hint_for_unknown_id(name: str, error: Exception) -> str:
    wanted = name.rpartition(":")[2]
    known = {each.lower(): each for each in [*gymnasium.registry, *_core.native_ids()]}
    stems = {each.rpartition("-v")[0]: known[each] for each in known if "-v" in each}
    if isinstance(error, gymnasium.error.VersionNotFound | gymnasium.error.DeprecatedEnv):
        latest = stems.get(wanted.lower().rpartition("-v")[0])
        return f"did you mean '{latest}'? {error}" if latest else str(error)
    remedy = f"import the module that does, or write MODULE:{wanted}"
    if isinstance(error, gymnasium.error.NamespaceNotFound):
        return f"nothing has registered the namespace '{wanted.partition('/')[0]}', so {remedy}"
    for nearest in difflib.get_close_matches(wanted.lower(), known | stems, 1, 0.8):
        return f"did you mean '{(known | stems)[nearest]}'?"
    return f"nothing has registered it, so {remedy}"


def make_by_id(name: str, **arguments: Any) -> gymnasium.Env[Any, Any]:
    if name.startswith("<"):
        raise no_id_error(name)
    make = make_atari if is_atari_id(name) else make_minigrid if is_minigrid_id(name) else gymnasium.make
    try:
        return make(name, **{"disable_env_checker": True} | arguments)
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        raise InputError(f"unknown environment '{name}'; {_hint_for_unknown_id(name, error)}") from None
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"cannot make the environment '{name}': {error}") from error


def adapter_for_id(name: str) -> Adapter:
    adapter = EnvAdapter(make_by_id(name), owns_env=True)
    adapter.is_from_id = True
    return adapter


class Reference:
    """The layers and settings that gymnasium.make() gives for an environment's id, to detect modifications.

    This takes a second instance, so it is done only for known simulators: others may open real hardware.
    """

    def __init__(self, env: Any) -> None:
        spec, unwrapped = getattr(env, "spec", None), getattr(env, "unwrapped", env)
        self.id: str | None = None
        # The name for an environment that no id recreates.
        self.placeholder = f"<{getattr(spec, 'id', type(unwrapped).__name__)}>"
        if spec is None or not isinstance(env, gymnasium.Env) or not is_known_simulator(unwrapped):
            return
        plain = gymnasium.registry.get(spec.id)
        arguments = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
        if plain is None or repr(arguments) != repr(plain.kwargs) or spec.additional_wrappers:
            return
        module = (
            "gymnasium:" if spec.id in _core.native_ids() else "ale_py:" if hasattr(unwrapped, "ale") else ""
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they were shown when the user made the first instance
            fresh = make_by_id(module + spec.id)
        self.layers = [(type(layer), settings_of(layer)) for layer in layers_of(fresh)]
        fresh.close()
        self.id = module + spec.id

    def matches(self, env: Any) -> bool:
        layers = layers_of(env)
        if self.id is None or [type(layer) for layer in layers] != [kind for kind, _ in self.layers]:
            return False
        for layer, (_, fresh) in zip(layers, self.layers, strict=True):
            own = settings_of(layer)
            # An added attribute changes nothing, unless it shadows one of the class's, such as a method.
            names = fresh.keys() | {name for name in own if hasattr(type(layer), name)}
            if any(repr(own.get(name)) != repr(fresh.get(name)) for name in names):
                return False
        return True

    def name_if_changed(self, env: Any) -> str:
        return "" if self.matches(env) else self.placeholder


@dataclass
class Source:
    """Where an agent gets its environments from."""

    # The id, or `placeholder` if no id recreates the environment.
    name: str
    # A placeholder such as "<Pendulum-v1>".
    placeholder: str
    first: Adapter
    # Returns the next adapter on each call, starting with `first`.
    make: Callable[[], Adapter]
    # The number of environments, or None for a factory, which makes any multiple of `first.count`.
    count: int | None


def source_of(env: Any) -> Source:
    factory = env if inspect.isclass(env) or (callable(env) and not hasattr(env, "step")) else None
    if factory is not None:
        env = factory()
    made: list[Adapter]
    kind = ParallelAdapter if is_multi_agent(env) else EnvAdapter
    is_vector = isinstance(env, VectorEnv)
    if type(env) is SyncVectorEnv:
        # Stepping the sub-environments separately avoids the steps that an autoreset wastes.
        made, env = [EnvAdapter(each) for each in env.envs], env.envs[0]
    else:
        made = [VectorAdapter(env) if is_vector else kind(env, owns_env=factory is not None)]
    unused = iter(made)
    reference = Reference(env)
    is_unmodified = all(isinstance(each, EnvAdapter) and reference.matches(each.env) for each in made)
    # The unwrapped environments so far, by id(). Holding them keeps their ids from being reused.
    seen: dict[int, object] = {}

    def make() -> Adapter:
        adapter = next(unused, None) or kind(factory() if factory else None, owns_env=True)
        if id(adapter.unwrapped) in seen:
            raise InputError(
                "the same environment was given twice; the function must make a new one on each call"
            )
        seen[id(adapter.unwrapped)] = adapter.unwrapped
        if isinstance(adapter, EnvAdapter):
            adapter.name_if_changed = reference.name_if_changed if is_unmodified else None
        return adapter

    return Source(
        reference.id if is_unmodified and reference.id else reference.placeholder,
        reference.placeholder,
        made[0],
        make,
        None if factory and not is_vector else sum(each.count for each in made),
    )


def load_saved_statistics(saved: _core.SavedAgent, adapters: list[Adapter]) -> list[str]:
    """Loads the saved statistics into the wrappers, and returns the names of those that no wrapper took."""
    if text := saved.labels().get("wrapper_statistics"):
        statistics = load(json.loads(text))
    else:
        try:
            statistics = load(json.loads(saved.env_state()).get("statistics")) or {}
        except ValueError:  # there is no state, or a C++ environment saved it
            return []
    for adapter in adapters:
        adapter.load_statistics(statistics)
    return sorted(statistics.keys() - adapters[0].statistics().keys())
