"""tachy.compile. The code here runs only to record; a replay runs bindings/compile.cpp."""

from __future__ import annotations

import functools
import inspect
import sys
import types
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from tachy import _core
from tachy._compile_reads import Source
from tachy._compile_run import describe, run, run_traced, source_of
from tachy._core import CompiledBase, OpProfile

Result = TypeVar("Result", covariant=True)
# The attribute in which an object keeps the programs of its compiled methods.
METHODS = "_compiled_methods"
# The warnings that have been shown, so that a thousand instances of a class give one.
_warned: dict[Any, Any] = {}


class Profile(list[OpProfile]):
    """The kernels of a program, in order. It prints as a table, slowest first."""

    def chrome_trace(self) -> str:
        """One call as a JSON trace, for Perfetto or chrome://tracing."""
        return _core.chrome_trace(self)

    def __repr__(self) -> str:
        return _core.profile_table(self)


class _Methods(dict[Any, Any]):
    """An object's own function for each compiled method. A pickle or a deep copy starts with none."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Methods, ()


def _warn(source: Source, message: str) -> None:
    warnings.warn_explicit(message, RuntimeWarning, source.file, source.line, registry=_warned)


def warn_of_slowness(function: Callable[..., Any], change: str | None) -> None:
    source = source_of(function)
    _warn(
        source,
        f"{source.text} is recorded again on most calls, which is slow, because "
        f"{change or 'an argument that is not a tensor'} keeps changing. Make that a tensor, or pass "
        "it as a NumPy array or scalar",
    )


def record(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Any, list[Any]]:
    """Runs the function for a new recording. Returns its result and its guards."""
    result, found = run_traced(function, arguments, keywords)
    for source in found.side_effects:
        if not source.is_library:
            _warn(source, f"`{source.text}` is changed only while the function is recorded, not by a replay")
    for source in found.large_values:
        _warn(
            source,
            f"every compiled call compares all of `{source.text}`, which is slow; make it a tensor",
        )
    return result, found.guards


class CompiledFunction(CompiledBase, Generic[Result]):
    """A function, method or module that compile() has wrapped. The original is `__wrapped__`."""

    __wrapped__: Callable[..., Result]

    def __init__(self, function: Callable[..., Result], options: dict[str, Any]) -> None:
        if not callable(function):
            raise TypeError(f"compile: expected a function or a module, not {type(function).__name__}")
        super().__init__(**options)
        functools.update_wrapper(
            self, function, updated=("__dict__",) if inspect.isfunction(function) else ()
        )
        self._options = options

    if TYPE_CHECKING:

        def __call__(self, *arguments: Any, **keywords: Any) -> Result: ...

    def __get__(self, instance: object, owner: type | None = None) -> CompiledFunction[Result]:
        if instance is None or type(self.__wrapped__) is not types.FunctionType:
            return self
        try:
            own = instance.__dict__[METHODS][self]
        except (KeyError, AttributeError):
            own = self._function_for(instance)
        return types.MethodType(own, instance)  # type: ignore[return-value]

    def _function_for(self, instance: object) -> CompiledFunction[Result]:
        """The instance owns its programs, so that they are freed with it."""
        attributes = getattr(instance, "__dict__", None)
        if not isinstance(attributes, dict):
            return self
        methods: dict[Any, CompiledFunction[Result]] = attributes.setdefault(METHODS, _Methods())
        return methods.setdefault(self, CompiledFunction(self.__wrapped__, self._options))

    def __reduce__(self) -> str | tuple[Any, ...]:
        name: str = getattr(self, "__qualname__", "")
        found: object = functools.reduce(
            lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if found is self else (CompiledFunction, (self.__wrapped__, self._options))

    def __repr__(self) -> str:
        return f"<compiled {source_of(self.__wrapped__).text}>"

    def profile(self) -> Profile:
        """The kernels of the latest call's program. They have times with `profile=True`."""
        return Profile(super().profile())

    # bindings/compile.cpp calls the methods below.

    def _describe(self) -> str:
        return describe(self.__wrapped__)

    def _warn_of_slowness(self, change: str | None) -> None:
        warn_of_slowness(self.__wrapped__, change)

    def _run(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return run(self.__wrapped__, arguments, keywords)

    def _record(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, list[Any]]:
        return record(self.__wrapped__, arguments, keywords)


@overload
def compile(
    function: Callable[..., Result],
    /,
    *,
    check: bool = False,
    profile: bool = False,
    disabled_passes: Sequence[str] = (),
    recheck: bool = True,
) -> CompiledFunction[Result]: ...


@overload
def compile(
    *, check: bool = False, profile: bool = False, disabled_passes: Sequence[str] = (), recheck: bool = True
) -> Callable[[Callable[..., Result]], CompiledFunction[Result]]: ...


def compile(
    function: Any = _core.MISSING,
    /,
    *,
    check: bool = False,
    profile: bool = False,
    disabled_passes: Sequence[str] = (),
    recheck: bool = True,
) -> Any:
    """Compiles a function, a method or a module by tracing. Without a function, it returns a decorator.

    The first call with each signature records the function's ops, and later calls replay them without running
    Python. Arguments and results are tensors and arrays, also in tuples, lists, dicts and named tuples. Any
    other argument is static. If it changes, or any Python value that the function reads, the function is
    recorded again.

    Args:
        check: Record on every call, and raise an error if the recording differs for a reason that compile()
            cannot watch, such as the time.
        profile: Time each op, for `profile()`.
        disabled_passes: The optimisations to skip, by their names in `compiler_passes()`.
        recheck: Make that check on calls 2, 4, 8 and so on. Turn it off only for a constant latency.
    """
    if isinstance(disabled_passes, str):
        raise TypeError("compile: disabled_passes must be a list of names, not a string")
    options = {
        "check": check,
        "profile": profile,
        "disabled_passes": list(disabled_passes),
        "recheck": recheck,
    }
    if function is _core.MISSING:
        return functools.partial(CompiledFunction, options=options)
    return CompiledFunction(function, options)
