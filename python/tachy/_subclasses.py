"""Reads what a user's subclass of an agent declares and overrides, and connects an instance to C++."""

from __future__ import annotations

import inspect
import math
import warnings
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from tachy import _core, nn
from tachy._core import InputError
from tachy._misuse import OptionValues
from tachy._parts import Parts, name_of

# The methods that C++ calls, in some class or other.
VIRTUALS = ("step", "after_step", "update", "explore", "value", "improve", "combine")
# The functions of the built-in algorithms that are not virtual.
FINAL = ("sample", "smoothed_action", "epsilon", "quantiles", "improve_actor", "improve_critic", "objective")
FINAL_OF_LOOPS = (
    "optimizer_step",
    "note_update",
    "scheduled",
    "exploration_noise",
    "td_loss",
    "weighted_loss",
    "every",
    "minibatches",
    "distribution_and_value",
)
# The methods that a subclass in Stable-Baselines3 overrides, and those that have their jobs here.
FOREIGN = {
    "train": "update",
    "collect_rollouts": "step",
    "_setup_model": "setup",
    "_sample_action": "explore",
    "_on_step": "step",
}
# What each loop calls, and what it needs besides a policy.
NEEDED = {
    "Agent": ("step",),
    "OffPolicyAgent": ("explore", "update"),
    "RolloutAgent": ("explore", "value", "update"),
    "OnPolicyAgent": ("update",),
}
# The user's classes in this process, by the name that a file would have for each.
KNOWN: weakref.WeakValueDictionary[tuple[str, str], type] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Option:
    """An option in the class `Options` of an algorithm. Its type is that of `default`.

    That may be a bool, an int, a float, a str or a list of ints; or None, for a float that may be "auto".
    """

    default: bool | int | float | str | Sequence[int] | None
    help: str = ""
    low: float = -math.inf
    high: float = math.inf


def is_library(kind: type) -> bool:
    return kind.__module__.startswith("tachy.")


def known_class(name: str) -> type | None:
    """The class that is already defined under a stored name."""
    return next(
        (kind for key, kind in KNOWN.items() if name in ("{}:{}".format(*key), "<{}.{}>".format(*key))), None
    )


def _library_base(kind: type) -> Any:
    return next(base for base in kind.__mro__ if is_library(base) and hasattr(base, "_make"))


def _overrides(kind: type, names: Sequence[str]) -> list[str]:
    base = _library_base(kind)
    return [name for name in names if getattr(kind, name, None) is not getattr(base, name, None)]


def is_own_algorithm(kind: type) -> bool:
    """Whether a class changes what is trained, and does not merely add to the Python interface."""
    names = (*VIRTUALS, *FINAL, *FINAL_OF_LOOPS, "setup", "Options", "metric_names")
    return not hasattr(_library_base(kind), "algo") or bool(_overrides(kind, names))


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _names_used_by(kind: type) -> set[str]:
    """The attributes that the user's methods mention, each but for its own name."""
    used: set[str] = set()
    for base in kind.__mro__:
        for name, method in () if is_library(base) else vars(base).items():
            if code := getattr(inspect.unwrap(method) if callable(method) else None, "__code__", None):
                used |= _names_in(code) - {name}
    return used


def has_own_constructor(kind: Any) -> bool:
    return kind.__init__ is not _library_base(kind).__init__


def warn_of_foreign_overrides(kind: type) -> None:
    """Warns of a method that only Stable-Baselines3 would call. A train() around learn() is the user's."""
    for name in _overrides(kind, tuple(FOREIGN)):
        code = getattr(getattr(kind, name), "__code__", None)
        if code and "learn" not in _names_in(code) and name not in _names_used_by(kind):
            warnings.warn(
                f"learn() does not call {kind.__name__}.{name}(), as Stable-Baselines3 would; override "
                f"{FOREIGN[name]}() instead",
                stacklevel=4,
            )


def _declared_options(kind: type) -> dict[str, Option]:
    options: dict[str, Option] = {}
    for each in reversed(kind.__mro__):
        declared = vars(each).get("Options", object)
        for name, value in (item for base in reversed(declared.__mro__) for item in vars(base).items()):
            if name.startswith("_"):
                continue
            option = value if isinstance(value, Option) else Option(value)
            if not isinstance(value, Option) and name in options:
                option = Option(value, options[name].help, options[name].low, options[name].high)
            if not isinstance(option.default, bool | int | float | str | list | tuple | None):
                raise InputError(
                    f"the default of the option {name} must be a bool, a number, a string, a list of ints or "
                    f"None, not {option.default!r}"
                )
            options[name] = option
    return options


class Algorithm:
    """A class of the user's own. bindings/rl/algorithm.cpp reads its attributes."""

    def __init__(self, kind: Any) -> None:
        library = _library_base(kind)
        self.kind, self.title, self.name = kind, kind.__name__, name_of(kind)
        self.is_variant = hasattr(library, "algo")
        self.base: str = library.algo if self.is_variant else library.__name__
        self.options = _declared_options(kind)
        self.overrides = _overrides(kind, VIRTUALS)
        actions = kind.actions if self.base == "OffPolicyAgent" else "continuous"
        if actions not in ("continuous", "discrete"):
            raise InputError(f"{self.title}.actions must be 'continuous' or 'discrete', not {actions!r}")
        self.is_discrete = actions == "discrete"
        if missing := [name for name in NEEDED.get(self.base, ()) if name not in self.overrides]:
            raise InputError(
                f"a subclass of {self.base} must define {missing[0]}(), and {self.title} does not"
            )
        # The attributes that belong to training, and those of them that the base class has made.
        self.attributes: set[str] = set()
        self.members: set[str] = set()
        # The optimisers that checkpoints hold.
        self.optimizers: list[nn.Optimizer] = []
        self.is_setting_up = False

    def require_no_constructor(self) -> None:
        if has_own_constructor(self.kind):
            raise InputError(
                f"the command does not call {self.title}.__init__(); declare its arguments in its class "
                "Options, and do the rest in setup()"
            )

    def set_up(self, parts: Parts, core: _core.Algorithm) -> None:
        """Runs while C++ constructs the agent."""
        agent = parts.agent
        inherited = core.inherited()
        called = [name for name in self.overrides if inherited[name] or name in NEEDED.get(self.base, ())]
        self._refuse_ignored_overrides(called)
        before = set(vars(agent))
        members = core.members()
        self.members = set(members)
        options = OptionValues(parts.settings, agent._refuse_assignment)
        vars(agent).update(members, _parts=parts, _algorithm=core, _own_options=options)
        core.install_overrides({name: getattr(agent, name) for name in called})
        names = self.kind.metric_names
        for name in [names] if isinstance(names, str) else names:
            core.add_metric(name)
        self.is_setting_up = True
        try:
            agent.setup()
        finally:
            self.is_setting_up = False
        if "policy" not in members:
            if not isinstance(policy := vars(agent).get("policy"), _core.NetworkPolicy):
                raise InputError(
                    f"{self.title}.setup() must assign one of tachy.rl's policies to self.policy"
                )
            core.set_policy(policy)
            self.members.add("policy")
        self.attributes = set(vars(agent)) - before - {"_parts"}
        self._refuse_unsaved_optimizers(vars(agent), [*members.values(), *self.optimizers])

    def _refuse_unsaved_optimizers(self, attributes: Mapping[str, object], saved: Sequence[object]) -> None:
        for name, value in attributes.items():
            if isinstance(value, nn.Optimizer) and not any(value is each for each in saved):
                raise InputError(
                    f"no checkpoint would hold {self.title}.{name}; make it with new_adam() or give it to "
                    "add_optimizer(), and give what it trains to add_module()"
                )

    def _refuse_ignored_overrides(self, called: Sequence[str]) -> None:
        """Refuses a method that is named like one of C++'s, if neither C++ nor the class itself calls it."""
        used = _names_used_by(self.kind)
        for name in _overrides(self.kind, (*VIRTUALS, *FINAL, *FINAL_OF_LOOPS)):
            if name not in called and name not in used and inspect.isroutine(getattr(self.kind, name)):
                raise InputError(
                    f"{_library_base(self.kind).__name__} would never call {self.title}.{name}(); override "
                    "update() and call it from there, or rename it"
                )


def require_same_overrides(kind: type, algorithm: Algorithm | None) -> None:
    """Refuses a method that was put into the class after the agent was made."""
    if added := set(_overrides(kind, VIRTUALS)) - set(algorithm.overrides if algorithm else ()):
        raise InputError(
            f"{kind.__name__}.{min(added)}() was added after this agent was made, so make a new one"
        )
