"""Runs the user's function for a recording, and refuses what a replay would get wrong."""

from __future__ import annotations

import collections
import functools
import inspect
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

from tachy._compile_guards import Guards, holds_tracer
from tachy._compile_reads import LIBRARIES, Reads, Source, package_of
from tachy._core import Error, InputError, Tensor, trace_lines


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


def source_of(function: Callable[..., Any]) -> Source:
    """The name and place of a function, of a partial's function, or of a module's forward()."""
    function = inspect.unwrap(function)
    name = getattr(function, "__qualname__", type(function).__name__)
    for candidate in (function, getattr(function, "func", None), getattr(function, "forward", None)):
        if isinstance(code := getattr(candidate, "__code__", None), types.CodeType):
            return Source(name, code.co_filename, code.co_firstlineno, False)
    return Source(name, "<unknown>", 0, False)


def describe(function: Callable[..., Any]) -> str:
    name, file, line, _ = source_of(function)
    return f"{file}:{line}: {name}"


def run(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    reads: Reads | None = None,
) -> Any:
    """Calls the function, whose arguments are copies of its caller's."""
    before = [(node, _children(node)) for node in _nodes((arguments, keywords))]
    call = functools.partial(function, *arguments, **keywords)
    try:
        if reads is None:
            result = call()
        else:
            result, reads.is_complete = trace_lines(call, reads)
    except Error as error:
        _add_line(error)
        raise
    changed = [node for node, items in before if [*map(id, items or ())] != [*map(id, _children(node) or ())]]
    returned = set(map(id, _nodes(result))) if changed else ()
    for node in changed:
        if id(node) not in returned:
            raise InputError(
                f"{describe(function)} changes a {type(node).__name__} among its arguments, but a compiled "
                "function gets a copy, so its caller would not see that; return it, or change a copy"
            )
    return result


def run_traced(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Any, Guards]:
    """Like run(), but also finds what the function reads and changes, and refuses tracers that escape."""
    roots = [function, *(node for node in _nodes((arguments, keywords)) if _children(node) is None)]
    reads = Reads()
    reads.read_whole(function, source_of(function))
    try:
        result = run(function, arguments, keywords, reads)
    finally:
        reads.finish()
        found = Guards(reads, roots)  # which undoes escapes, also after an exception
    if found.escapes:
        text, file, line, _ = found.escapes[0]
        raise InputError(
            f"{file}:{line}: a tensor made inside a compiled function is kept outside it, in `{text}`, and a "
            "replay would not update that; return the tensor, or write it into an existing one with assign()"
        )
    for node in _nodes(result):
        if _children(node) is None and not isinstance(node, Tensor) and holds_tracer(node):
            raise InputError(
                f"{describe(function)} returns tensors inside an object of type {type(node).__name__}; "
                "return them in tuples, lists, dicts or named tuples"
            )
    return result, found
