"""From what a user gives as an environment, to its name and its adapters."""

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
from tachy._adapters import Adapter, Single, unknown_task
from tachy._core import InputError
from tachy._env_state import is_known_simulator, layers_of, settings_of, statistics_in
from tachy._plain_data import load
from tachy._vector_envs import Batch, Member, first_statistics


def _advice_for_unknown(name: str, error: Exception) -> str:
    wanted = name.rpartition(":")[2]
    known = {each.lower(): each for each in [*gymnasium.registry, *_core.native_ids()]}
    stems = {each.rpartition("-v")[0]: known[each] for each in known if "-v" in each}
    if isinstance(error, gymnasium.error.VersionNotFound | gymnasium.error.DeprecatedEnv):
        latest = stems.get(wanted.lower().rpartition("-v")[0])
        return f"did you mean '{latest}'? {error}" if latest else str(error)
    if isinstance(error, gymnasium.error.NamespaceNotFound) and wanted.startswith("ALE/"):
        return f"importing ale_py registers Atari's games, so install ale-py and write ale_py:{wanted}"
    remedy = f"import the module that does, or write MODULE:{wanted}"
    if isinstance(error, gymnasium.error.NamespaceNotFound):
        return f"nothing has registered the namespace '{wanted.partition('/')[0]}', so {remedy}"
    for nearest in difflib.get_close_matches(wanted.lower(), known | stems, 1, 0.8):
        return f"did you mean '{(known | stems)[nearest]}'?"
    return f"nothing has registered it, so {remedy}"


def make_by_id(name: str, **arguments: Any) -> gymnasium.Env[Any, Any]:
    if name.startswith("<"):
        raise unknown_task(name)
    try:
        return gymnasium.make(name, disable_env_checker=True, **arguments)
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        raise InputError(f"unknown environment '{name}'; {_advice_for_unknown(name, error)}") from None
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"cannot make the environment '{name}': {error}") from error


def adapter_for_id(name: str) -> Adapter:
    adapter = Single(make_by_id(name)).closing()
    adapter.is_from_id = True
    return adapter


class Task:
    """What the id of an environment makes, if that is a known simulator.

    To find out for any other, a second one would have to be made, which may take hold of a device.
    """

    def __init__(self, env: Any) -> None:
        spec, inmost = getattr(env, "spec", None), getattr(env, "unwrapped", env)
        self.id: str | None = None
        self.other_name = f"<{getattr(spec, 'id', type(inmost).__name__)}>"
        if spec is None or not isinstance(env, gymnasium.Env) or not is_known_simulator(inmost):
            return
        plain = gymnasium.registry.get(spec.id)
        arguments = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
        if plain is None or repr(arguments) != repr(plain.kwargs) or spec.additional_wrappers:
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user has seen them
            stock = make_by_id(spec.id)
        self.layers = [(type(layer), settings_of(layer)) for layer in layers_of(stock)]
        stock.close()
        module = (
            "gymnasium:" if spec.id in _core.native_ids() else "ale_py:" if hasattr(inmost, "ale") else ""
        )
        self.id = module + spec.id

    def is_that_of(self, env: Any) -> bool:
        layers = layers_of(env)
        if self.id is None or [type(layer) for layer in layers] != [kind for kind, _ in self.layers]:
            return False
        for layer, (_, stock) in zip(layers, self.layers, strict=True):
            own = settings_of(layer)
            # An attribute that the stock one lacks changes nothing, unless it hides one of the class's.
            names = stock.keys() | {name for name in own if hasattr(type(layer), name)}
            if any(repr(own.get(name)) != repr(stock.get(name)) for name in names):
                return False
        return True

    def name_if_changed(self, env: Any) -> str:
        return "" if self.is_that_of(env) else self.other_name


@dataclass
class Source:
    """Where an agent gets its environments from."""

    name: str
    # The name that no id makes.
    other_name: str
    first: Adapter
    # Gives the next, from the first on.
    make: Callable[[], Adapter]
    # None if there can be any number.
    count: int | None


def source_of(env: Any) -> Source:
    factory = env if inspect.isclass(env) or (callable(env) and not hasattr(env, "step")) else None
    if factory is not None:
        env = factory()
    made: list[Adapter]
    if type(env) is SyncVectorEnv:
        # Stepped apart, no step is spent on a reset.
        made, env = [Single(each) for each in env.envs], env.envs[0]
    elif isinstance(env, VectorEnv):
        batch = Batch(env)
        made = [Member(batch, index) for index in range(batch.count)]
    else:
        made = [Single(env).closing() if factory else Single(env)]
    waiting = iter(made)
    task = Task(env)
    is_stock = all(isinstance(each, Single) and task.is_that_of(each.env) for each in made)
    # By id(). It holds them, so that no id is used again.
    inmost: dict[int, object] = {}

    def make() -> Adapter:
        adapter = next(waiting, None) or Single(factory() if factory else None).closing()
        if isinstance(adapter, Single):
            if id(adapter.inmost) in inmost:
                raise InputError(
                    "the same environment was given twice; the function must make a new one on each call"
                )
            inmost[id(adapter.inmost)] = adapter.inmost
            adapter.name_if_changed = task.name_if_changed if is_stock else None
        return adapter

    return Source(
        task.id if is_stock and task.id else task.other_name,
        task.other_name,
        made[0],
        make,
        None if factory and len(made) == 1 and not made[0].is_member else len(made),
    )


def carry_statistics(saved: _core.SavedAgent, adapters: list[Adapter]) -> list[str]:
    """Gives the wrappers the saved statistics, and returns the names of those that have no wrapper."""
    if text := saved.labels().get("wrapper_statistics"):
        statistics = load(json.loads(text))
    else:
        try:
            state = json.loads(saved.env_state())
        except ValueError:  # there is none, or it is a native environment's
            return []
        statistics = first_statistics(load(state.get("workers")) or {})
        statistics |= statistics_in(state.get("layers", []))
    for adapter in adapters:
        adapter.adopt_statistics(statistics)
    return sorted(statistics.keys() - adapters[0].statistics().keys())
