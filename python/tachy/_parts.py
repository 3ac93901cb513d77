"""The parts of an agent that the user writes: their makers, their names, and how C++ gets them."""

from __future__ import annotations

import functools
import gc
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

from tachy import _core, nn
from tachy._core import InputError

if TYPE_CHECKING:
    from tachy._subclasses import Algorithm

# The options that take a maker.
KINDS = ("encoder", "actor", "critic", "replay")
# The metadata in which a model file names the parts that its policy needs.
MODEL_KEYS = {"encoder": "backbone.encoder", "actor": "actor", "choose": "choose"}


def is_python_name(name: object) -> bool:
    """Whether an option's value is MODULE:NAME, or stands for something that cannot be imported."""
    return isinstance(name, str) and _core.is_python_name(name)


def name_of(part: Any) -> str:
    """MODULE:NAME of a function or a class. If importing that would not give it, a name in angle brackets."""
    module, name = getattr(part, "__module__", None), getattr(part, "__qualname__", None)
    if not isinstance(module, str) or not isinstance(name, str):
        return f"<{type(part).__name__}>"
    found = functools.reduce(lambda at, key: getattr(at, key, None), name.split("."), sys.modules.get(module))
    is_importable = (found is part or inspect.ismethod(part) and found == part) and module != "__main__"
    return f"{module}:{name}" if is_importable else f"<{module}.{name}>"


def import_part(kind: str, name: str) -> Any:
    if name.startswith("<"):
        raise InputError(
            f"the {kind} was {name}, which cannot be imported; put it in a module, and give "
            f"--{kind} MODULE:NAME"
        )
    module, _, path = name.partition(":")
    if not all(word.isidentifier() for word in f"{module}.{path}".split(".")):
        raise InputError(f"the {kind} must be named as MODULE:NAME, not '{name}'")
    try:
        found: Any = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the user's module lacks one that it imports
        raise InputError(
            f"cannot import the {kind} {name}: {error}; it must be in the working directory or on PYTHONPATH"
        ) from None
    for key in path.split("."):
        if not hasattr(found, key):
            raise InputError(f"cannot import the {kind} {name}: the module has no '{path}'")
        found = getattr(found, key)
    if not callable(found):
        raise InputError(f"the {kind} {name} must be a function or a class, not {type(found).__name__}")
    return found


def _takes_actions(head: nn.Module) -> bool:
    """Whether forward() needs a second argument."""
    try:
        inspect.signature(head.forward).bind(None)
    except TypeError:
        return True
    except ValueError:  # a built-in layer has no signature
        pass
    return False


def _require_module(kind: str, made: object) -> nn.Module:
    if not isinstance(made, nn.Module):
        raise InputError(f"the maker of {kind} must return a tachy.nn.Module, not {type(made).__name__}")
    return made


class Parts:
    """The user's parts of one agent. bindings/rl/parts.cpp reads its attributes, and calls its methods."""

    def __init__(self) -> None:
        self.makers: dict[str, Callable[..., Any]] = {}
        # For a class of the user's own: its instance, and what it declares.
        self.agent: Any = None
        self.algorithm: Algorithm | None = None
        self.references = _core.References()
        # The environment's own, unless it is native.
        self.observation_space: Any = None
        # The agent's options, once they are resolved, and the metadata of a model that is being loaded.
        self.settings: dict[str, Any] = {}
        self.model: Mapping[str, str] = {}
        self.labels: dict[str, str] = {}
        self._used: list[object] = []

    def take(self, options: MutableMapping[str, Any], kinds: tuple[str, ...] = KINDS) -> None:
        """Moves the makers out of `options`, and leaves their names."""
        for kind in kinds:
            given = options.get(kind)
            if isinstance(given, nn.Module):
                raise InputError(
                    f"{kind} must be a function or a class that makes a module, and not a module"
                )
            if is_python_name(given) and not str(given).startswith("<"):
                self.makers[kind] = import_part(kind, str(given))
            elif callable(given):
                self.makers[kind], options[kind] = given, name_of(given)
            elif given and kind not in ("encoder", "replay") and not is_python_name(given):
                raise InputError(f"{kind} must be a function, a class or MODULE:NAME, not {given!r}")

    def require(self, names: Mapping[str, Any]) -> None:
        """Refuses to go on without a part that a file names, since nothing is imported on a file's word."""
        for kind, name in names.items():
            if is_python_name(name) and kind not in self.makers:
                raise InputError(f"the agent's {kind} is your own, {name}; give that function as {kind}=")

    def fit_to_model(self, metadata: dict[str, str], path: object) -> dict[str, str]:
        """Checks that these are the parts that a model file needs, and returns its metadata."""
        names = {kind: metadata.get(key) for kind, key in MODEL_KEYS.items()}
        self.require(names)
        is_own = {"actor": metadata.get("network") == "custom", "choose": "choose" in metadata}
        for kind in self.makers:
            if not is_own.get(kind, True):
                raise InputError(f"{path} has no {kind} of your own, so it takes none")
        self.model = metadata
        return metadata

    def new_encoder(self, native: _core.Space, rng: _core.Rng) -> tuple[nn.Module, Callable[..., Any]]:
        """The module, and a function from the leaves of observations to its argument."""
        from tachy import _encoder_spaces as spaces

        if self.observation_space is not None:
            space = self.observation_space
        elif "encoder_space" in self.model:
            space = spaces.from_json(self.model["encoder_space"], native)
        else:
            space = spaces.from_native(native)
        self.labels["encoder_space"] = spaces.to_json(space)
        module = _require_module("an encoder", self._make(self.makers["encoder"], space, rng))
        return module, functools.partial(spaces.arranged, space)

    def new_head(self, maker: Any, spec: _core.NetworkSpec, rng: _core.Rng) -> tuple[nn.Module, bool, bool]:
        """The module, whether it takes actions as a second argument, and whether its input must be flat."""
        head = _require_module("a head", self._make(maker, spec, rng))
        return head, _takes_actions(head), isinstance(head, nn.Mlp)

    def new_replay(self, spec: _core.ReplaySpec) -> object:
        buffer = self._make(self.makers["replay"], spec)
        if missing := [name for name in ("add", "sample", "__len__") if not hasattr(buffer, name)]:
            raise InputError(f"a replay buffer needs {missing[0]}(), and {type(buffer).__name__} has none")
        if hasattr(buffer, "state") != hasattr(buffer, "load_state"):
            raise InputError("a replay buffer needs both state() and load_state(), or neither")
        return buffer

    def set_up(self, algorithm: _core.Algorithm) -> None:
        assert self.algorithm is not None
        self.algorithm.set_up(self, algorithm)

    def finish(self) -> dict[str, str]:
        """Checks that the agent has used every maker, and returns labels for its model."""
        for kind, maker in self.makers.items():
            if kind != "choose" and not any(maker is used for used in self._used):
                raise InputError(f"{self.settings['algo']} does not use the option {kind}")
        return self.labels | {
            kind: self.settings.get(kind) or name_of(self.makers[kind])
            for kind in ("actor", "choose")
            if kind in self.makers
        }

    def _make(self, maker: Callable[..., Any], *arguments: Any) -> Any:
        made = maker(*arguments)
        if isinstance(made, nn.Module) and made.parameters() and any(made is used for used in self._used):
            raise InputError(
                f"{name_of(maker)} gave the same module twice, and must make a new one on each call; for one "
                "encoder between the actor and the critics, give share_features_extractor=True"
            )
        # These references let tachy.compile find the values that the modules read.
        self._used += [maker, made] if isinstance(made, nn.Module) else [maker]
        return made


def imported_parts(names: Mapping[str, str], model: Mapping[str, str]) -> Parts:
    """For the command line: the parts with these names."""
    parts = Parts()
    parts.model = model
    parts.makers = {kind: import_part(kind, name) for kind, name in names.items() if kind != "algo"}
    if "algo" in names:
        from tachy._agent import Agent
        from tachy._subclasses import Algorithm

        kind = import_part("algo", names["algo"])
        if not isinstance(kind, type) or not issubclass(kind, Agent):
            raise InputError(f"{names['algo']} must be a class that derives from one of tachy's agents")
        gc.collect()  # the agent of a sweep's last run is in a reference cycle
        parts.agent, parts.algorithm = kind.__new__(kind), Algorithm(kind)
        parts.algorithm.require_no_constructor()
    return parts
