"""tachy.compile. The code here runs only to record; a replay runs bindings/compile.cpp."""

from __future__ import annotations

import collections
import functools
import inspect
import operator
import sys
import traceback
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from tachy import _core
from tachy._compile_guards import Guards, holds_tracer
from tachy._compile_reads import LIBRARIES, Reads, Source, package_of
from tachy._core import CompiledBase, Error, InputError, OpProfile, Tensor

Result = TypeVar("Result", covariant=True)
# The attribute in which an object keeps the programs of its compiled methods.
METHODS = "_compiled_methods"
# The warnings that have been shown, so that a thousand instances of a class give one.
_warned: dict[Any, Any] = {}


class Profile(list[OpProfile]):
    """The ops of a program, in order. It prints as a table of their times and their GFLOP/s."""

    def __repr__(self) -> str:
        return _core.profile_table(self)


class _Methods(dict[Any, Any]):
    """An object's own function for each compiled method. A pickle or a deep copy starts with none."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Methods, ()


def _nodes(tree: Any) -> Iterator[Any]:
    """All containers and leaves of an argument or a result, as bindings/tree.cpp divides it."""
    seen, pending = set(), [tree]
    while pending:
        node = pending.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            pending += _children(node) or ()


def _children(node: Any) -> list[Any] | None:
    if type(node) in (dict, collections.OrderedDict):
        return [*node, *node.values()]
    is_sequence = type(node) in (list, tuple) or (isinstance(node, tuple) and hasattr(node, "_fields"))
    return list(node) if is_sequence else None


def _add_line(error: Error) -> None:
    """Starts the message with the user's line that raised the error."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if package_of(frame.f_globals) not in LIBRARIES:
            place = f"{frame.f_code.co_filename}:{line}"
            if place not in str(error):
                error.args = (f"{place}: {error}",)
            return


def _warn(source: Source, message: str) -> None:
    warnings.warn_explicit(message, RuntimeWarning, source.file, source.line, registry=_warned)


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
        return f"<compiled {self._source().text}>"

    def profile(self) -> Profile:
        """The ops of the latest call's program. They have times with `profile=True`."""
        return Profile(super().profile())

    def _source(self) -> Source:
        function = inspect.unwrap(self.__wrapped__)
        name = getattr(function, "__qualname__", type(function).__name__)
        for candidate in (function, getattr(function, "func", None), getattr(function, "forward", None)):
            if isinstance(code := getattr(candidate, "__code__", None), types.CodeType):
                return Source(name, code.co_filename, code.co_firstlineno, False)
        return Source(name, "<unknown>", 0, False)

    def _describe(self) -> str:
        name, file, line, _ = self._source()
        return f"{file}:{line}: {name}"

    def _warn_of_slowness(self, change: str | None) -> None:
        source = self._source()
        _warn(
            source,
            f"{source.text} is recorded again on most calls, which is slow, because "
            f"{change or 'an argument that is not a tensor'} keeps changing. Make that a tensor, or pass "
            "it as a NumPy array or scalar",
        )

    def _run(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], reads: Reads | None = None
    ) -> tuple[Any, bool]:
        """Runs the function. Returns its result, and whether `reads` saw every line."""
        containers = [
            (node, _children(node))
            for node in _nodes((arguments, keywords))
            if isinstance(node, (list, dict))
        ]
        call = functools.partial(self.__wrapped__, *arguments, **keywords)
        try:
            result, is_complete = (call(), False) if reads is None else _core.trace_lines(call, reads)
        except Error as error:
            _add_line(error)
            raise
        for node, before in containers:
            after = _children(node)
            if (
                before is None
                or after is None
                or (len(before) == len(after) and all(map(operator.is_, before, after)))
            ):
                continue
            if not any(node is returned for returned in _nodes(result)):
                raise InputError(
                    f"{self._describe()} changes a {type(node).__name__} among its arguments, but a compiled "
                    "function gets a copy, so its caller would not see that; return it, or change a copy"
                )
        return result, is_complete

    def _trace(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, list[Any]]:
        """Runs the function for a new recording. Returns its result and its guards."""
        roots = [
            self.__wrapped__,
            *(node for node in _nodes((arguments, keywords)) if _children(node) is None),
        ]
        reads = Reads()
        reads.read_whole(self.__wrapped__, self._source())
        try:
            result, is_complete = self._run(arguments, keywords, reads)
        finally:
            reads.finish()
            found = Guards(reads, roots)  # which undoes escapes, also after an exception
        for text, file, line, _ in found.escapes:
            raise InputError(
                f"{file}:{line}: a tensor made inside a compiled function is kept outside it, in "
                f"`{text}`, and a replay would not update that; return the tensor, or write it into an "
                "existing one with assign()"
            )
        for node in _nodes(result):
            if _children(node) is None and not isinstance(node, Tensor) and holds_tracer(node):
                raise InputError(
                    f"{self._describe()} returns tensors inside a {type(node).__name__}; return them in "
                    "tuples, lists, dicts or named tuples"
                )
        for source in found.side_effects:
            if not source.is_library:
                _warn(
                    source,
                    f"`{source.text}` is changed only while the function is recorded, and not by a replay",
                )
        for source in found.large_arrays:
            _warn(
                source, f"every compiled call compares the large array in `{source.text}`; make it a tensor"
            )
        if not is_complete:
            found.never_reuse("what it reads, which a debugger hides,")
        return result, found.guards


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
