"""Follows a function line by line while it is recorded, and notes the values that it reads and writes."""

from __future__ import annotations

import collections
import contextvars
import ctypes
import gc
import io
import itertools
import random
import sys
import threading
import types
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from tachy._compile_bytecode import Path, Step, Use, Variable, lines_of
from tachy._core import MISSING, Buffer, GuardKind, Module, Parameter, Tensor, current_value

# Values of these types have no parts that can change, or only parts that a replay sees.
ATOMS: set[type] = {type(None), bool, int, float, complex, str, bytes, range, slice, object}
ATOMS |= {Tensor, Parameter, Buffer, CodeType, FrameType}
COLLECTIONS = (list, dict, set, collections.deque)
# The methods of a collection that tell their caller nothing about it.
WRITERS = {"append", "appendleft", "extend", "insert", "add", "update", "clear"}
C_DATA = (ctypes.Array, ctypes.Structure, ctypes._SimpleCData)
ARRAY_METADATA = {"shape", "ndim", "dtype", "device", "size"}
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
METHODS = (types.FunctionType, staticmethod, classmethod, property)
# The packages that cannot affect a recording, whatever they call.
MUTED = {"importlib", "_frozen_importlib", "_frozen_importlib_external", "logging", "warnings"}
# The packages whose globals are taken to be constant.
LIBRARIES = {"tachy", "numpy", "tqdm", *sys.stdlib_module_names}
IMMUTABLE_TYPE = 1 << 8
# Stands for the value of a path that cannot be followed without running code, which is traced when it runs.
UNKNOWN = object()


class Source(NamedTuple):
    """An expression, and where it is."""

    text: str
    file: str
    line: int
    is_library: bool


@dataclass(slots=True)
class Slot:
    """A variable, an attribute or an item."""

    before: Any
    source: Source
    # Whether the function may have read, or did read, the value from before the call.
    is_input: bool = False
    is_certain_input: bool = False
    # The first assignment, and whether one was like `+=`.
    written_by: Source | None = None
    is_updated: bool = False
    is_read_back: bool = False

    def note(self, value: Any, use: Use, source: Source, is_certain: bool) -> None:
        if use in ("write", "update"):
            self.written_by = self.written_by or source
            self.is_updated |= use == "update"
            # A counter is not an input until something else reads it.
            if use == "write" or value is MISSING or type(value) in (int, float, str):
                return
        if self.written_by is None or self.is_updated or value is self.before:
            self.is_input = True
            self.is_certain_input |= is_certain
        self.is_read_back = True


@dataclass(slots=True)
class Record:
    """What the function did with one object. It keeps the object alive, so that its id stays unique."""

    owner: Any
    source: Source
    slots: dict[tuple[GuardKind, Any], Slot] = field(default_factory=dict)
    attributes: dict[str, Any] | None = None
    # A collection's items or an array's bytes when they were first met, and whether all of them were read.
    contents: Any = None
    is_read: bool = False
    # Whether the function may have changed the collection before that.
    is_met_late: bool = False
    # The call of one of WRITERS.
    written_by: Source | None = None
    # Whether Reads has handled each of these uses.
    is_used: bool = False
    has_escaped: bool = False
    has_read_members: bool = False


def package_of(namespace: dict[str, Any]) -> str:
    """The top-level package of a module's globals, or "" for a user's module with a library's name."""
    package = str(namespace.get("__name__")).partition(".")[0]
    is_namesake = package in sys.stdlib_module_names and not str(
        namespace.get("__file__", _STDLIB)
    ).startswith(_STDLIB)
    return "" if is_namesake else package


_STDLIB = collections.__path__[0].removesuffix("collections")


def is_array(value: object) -> bool:
    kind = type(value)
    if issubclass(kind, (np.generic, Tensor, type)):
        return False
    is_buffer = hasattr(kind, "buffer_info") or issubclass(kind, (bytearray, memoryview, *C_DATA))
    return is_buffer or hasattr(kind, "__array__")


def has_hidden_state(value: object) -> bool:
    """Whether using the value changes it in a way that no guard can see."""
    is_iterator = type(_class_attribute(type(value), "__next__")) is types.WrapperDescriptorType
    return issubclass(type(value), GENERATORS) or (
        is_iterator and not issubclass(type(value), (io.IOBase, weakref.ProxyType, weakref.CallableProxyType))
    )


def referents_of(value: Any) -> list[Any]:
    if type(value) in weakref.ProxyTypes:
        try:
            return [value.__sizeof__.__self__]
        except (ReferenceError, AttributeError):  # the object is gone, or is a class
            return []
    return [value()] if type(value) is weakref.ref else gc.get_referents(value)


def _class_attribute(kind: type, name: str) -> Any:
    return current_value(GuardKind.class_attribute, kind, name)


def _is_wrapper(kind: type) -> bool:
    """Whether a type is built in and holds objects for its own use, as a method or functools.partial does."""
    has_attributes = (types.FunctionType, types.ModuleType, types.SimpleNamespace, threading.local, type)
    return bool(kind.__flags__ & IMMUTABLE_TYPE) and not issubclass(kind, has_attributes)


def _is_bystander(code: CodeType, parameters: list[Any]) -> bool:
    """Whether a call is the garbage collector's or prints, and so cannot affect the recording."""
    first, last = (parameters[0], parameters[-1]) if parameters else (MISSING, MISSING)
    is_gc_callback = type(last) is dict and "uncollectable" in last
    is_finalizer = code.co_name == "__del__" or code is weakref.finalize.__call__.__code__
    return (
        is_gc_callback
        or is_finalizer
        or (code.co_name == "write" and (first is sys.stdout or first is sys.stderr))
    )


def _may_hold_member(value: Any, depth: int = 4) -> bool:
    """Whether the value is a module or a tensor of one, or a container that is empty or starts with some."""
    if not issubclass(type(value), (list, tuple, dict)):
        return issubclass(type(value), (Module, Parameter, Buffer))
    items = list(itertools.islice(value.values() if isinstance(value, dict) else value, 1000))
    return not items or (depth > 0 and any(_may_hold_member(item, depth - 1) for item in items))


class Reads:
    """The hooks of one recording, and their log.

    A path such as `self.rate` is followed before its line runs, from the frame's variables. A value that is
    then used in any other way has *escaped*: all items of such a collection count as read, and so does each
    attribute of such an object that any line reads *loosely*, on something that no path leads to.
    """

    def __init__(self) -> None:
        self.records: dict[int, Record] = {}
        # The code that has run, and its free variables, by the code's id.
        self.codes: dict[int, tuple[CodeType, dict[str, Slot]]] = {}
        # The globals and modules that code reaches by itself.
        self.roots: dict[int, Any] = {}
        # Whether the hooks saw every line, and were not replaced by a debugger's.
        self.is_complete = False
        self._imports: dict[str, Source] = {}
        self._loose: dict[tuple[str, Use], Source] = {}
        self._escaped: list[Any] = []
        self._escaping: list[tuple[Any, Source]] = []
        # What each frame's line passes on. It escapes, unless it becomes a parameter of traced code.
        self._passed: dict[int, list[tuple[Any, Source]]] = {}
        # Whether each frame that is followed is a library's.
        self._is_library: dict[int, bool] = {}

    def on_call(self, frame: FrameType) -> bool:
        code, package = frame.f_code, package_of(frame.f_globals)
        # A progress bar's iterator is followed, because it runs the user's.
        if package in MUTED or (package == "tqdm" and code.co_name in ("__new__", "__init__", "close")):
            return False
        if package == "numpy" or str(frame.f_globals.get("__name__")).startswith("tachy._compile"):
            return True
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        parameters = list(map(frame.f_locals.get, names))
        if _is_bystander(code, parameters):
            return False
        self._is_library[id(frame)] = package in LIBRARIES
        self.codes.setdefault(id(code), (code, {}))
        passed = self._passed.get(id(frame.f_back), [])
        for parameter in parameters:
            for index, (value, _) in enumerate(passed):
                if value is parameter:
                    del passed[index]
                    break
        if parameters and type(parameters[0]) not in ATOMS:
            source = Source(code.co_name, code.co_filename, code.co_firstlineno, package in LIBRARIES)
            for name in (code.co_name, "__call__", "forward") if callable(parameters[0]) else [code.co_name]:
                self._read_method(parameters[0], name, source)
        return True

    def on_line(self, frame: FrameType) -> None:
        is_library = self._is_library.get(id(frame))
        if is_library is None:
            return
        self._finish_line(frame)
        line = lines_of(frame.f_code).get(frame.f_lineno)
        if line is None:
            return
        place = (frame.f_code.co_filename, frame.f_lineno, is_library)
        variables = frame.f_locals
        for path in line.paths:
            value = self._follow(frame, variables, path, place)
            if line.inspects and type(value) is str:
                self._note_loose(value, "read", Source(value, *place))
        for name in line.loose_reads:
            self._note_loose(name, "read", Source(name, *place))
        for name in line.loose_writes:
            self._note_loose(name, "write", Source(name, *place))
        for name in line.imports:
            self._imports[name] = Source(name, *place)
        self._spread()

    def on_return(self, frame: FrameType) -> None:
        self._finish_line(frame)
        self._is_library.pop(id(frame), None)

    def finish(self) -> None:
        """Notes the modules that the function imported, which it may have been the first to load."""
        for name, source in self._imports.items():
            for full_name, module in list(sys.modules.items()):
                if f".{full_name}".endswith(f".{name}") and not source.is_library:
                    self.roots[id(module)] = module
                    self._escape(module, source)
        self._spread()

    def _finish_line(self, frame: FrameType) -> None:
        self._escaping += self._passed.pop(id(frame), [])
        self._spread()

    def _record(self, owner: Any, source: Source) -> Record:
        if id(owner) not in self.records:
            self.records[id(owner)] = Record(owner, source)
        return self.records[id(owner)]

    def _access(
        self, kind: GuardKind, owner: Any, key: Any, use: Use, source: Source, is_certain: bool = True
    ) -> Any:
        value = current_value(kind, owner, key)
        slots = self._record(owner, source).slots
        slots.setdefault((kind, key), Slot(value, source)).note(value, use, source, is_certain)
        return value

    def _variable(
        self, frame: FrameType, variables: Any, variable: Variable, use: Use, source: Source
    ) -> Any:
        scope, name = variable
        if scope == "name":
            is_local = variables is not frame.f_globals and (use == "write" or name in variables)
            scope = "local" if is_local else "global"
        if scope == "global":
            if source.is_library:
                return MISSING
            self.roots[id(frame.f_globals)] = frame.f_globals
            if name == "globals":
                self._escape(frame.f_globals, source)
            return self._access(GuardKind.item, frame.f_globals, name, use, source)
        value = variables.get(name, MISSING)
        if scope == "free":
            if value is MISSING and frame.f_back is not None:  # a class's body does not show them
                value = frame.f_back.f_locals.get(name, MISSING)
            slots = self.codes[id(frame.f_code)][1]
            slots.setdefault(name, Slot(value, source)).note(value, use, source, True)
        return value

    def _follow(self, frame: FrameType, variables: Any, path: Path, place: tuple[str, int, bool]) -> Any:
        source = Source(path.texts[0], *place)
        value = self._variable(frame, variables, path.root, "read" if path.steps else path.use, source)
        if value is MISSING and source.is_library and path.root.scope == "global":
            return value
        for length, (kind, key) in enumerate(path.steps, 1):
            use = path.use if length == len(path.steps) else "read"
            if isinstance(key, Variable):
                key = self._variable(frame, variables, key, "read", Source(key.name, *place))
            if value is UNKNOWN or value is MISSING:
                if kind == "attribute" and type(key) is str:
                    self._note_loose(key, use if use in ("write", "update") else "read", Source(key, *place))
                continue
            source = Source(path.texts[length], *place)
            value = self._step(value, Step(kind, key), use, source)
        if type(value) in ATOMS or path.use in ("hold", "write"):
            return value
        if path.use == "measure" and (type(value) in COLLECTIONS or is_array(value)):
            if type(_class_attribute(type(value), "__len__")) is types.WrapperDescriptorType:
                self._keep_contents(value, source)
                self._access(GuardKind.length, value, None, "read", source)
            return value
        if path.use == "inspect":
            self._inspect(value, source)
        has_paths = issubclass(type(value), (*COLLECTIONS, tuple)) or not _is_wrapper(type(value))
        if path.use == "pass" and has_paths and not is_array(value):
            self._keep_contents(value, source)
            self._passed.setdefault(id(frame), []).append((value, source))
        else:
            self._escape(value, source)
        return value

    def _step(self, owner: Any, step: Step, use: Use, source: Source) -> Any:
        if type(owner) in weakref.ProxyTypes:
            owner = next(iter(referents_of(owner)), None)
        kind, key = type(owner), step.key
        if kind in ATOMS:
            return None
        if step.kind == "attribute":
            return self._attribute(owner, key, use, source) if type(key) is str else UNKNOWN
        if issubclass(kind, tuple) and type(key) is int and kind.__getitem__ is tuple.__getitem__:
            return owner[key] if -len(owner) <= key < len(owner) else MISSING
        if step.kind == "get" and _class_attribute(kind, "get") is not dict.get:
            self._attribute(owner, "get", "read", source)
            return UNKNOWN
        method = _class_attribute(kind, "__getitem__")
        if (method is list.__getitem__ and type(key) is int) or (
            method is dict.__getitem__ and type(key) in (str, int, bool, float, type(None)) and key == key
        ):
            return self._access(GuardKind.item, owner, key, use, source)
        self._escape(owner, source)
        return UNKNOWN

    def _attributes_of(self, owner: Any, source: Source) -> dict[str, Any] | None:
        record = self._record(owner, source)
        if (
            record.attributes is None
            and type(owner).__dictoffset__ != 0
            and not issubclass(type(owner), type)
        ):
            try:
                attributes = object.__getattribute__(owner, "__dict__")
            except AttributeError:
                return None
            record.attributes = attributes if issubclass(type(attributes), dict) else None
        return record.attributes

    def _attribute(self, owner: Any, name: str, use: Use, source: Source, is_certain: bool = True) -> Any:
        """Looks an attribute up as Python would, and notes each place that decides the result."""
        kind = type(owner)
        if name == "__class__":
            return kind
        if issubclass(kind, type):
            value = self._from_class(owner, name, use, source, is_certain)
            return UNKNOWN if value is MISSING or hasattr(type(value), "__get__") else value
        found = _class_attribute(kind, name)
        if name in ARRAY_METADATA and type(found) is types.GetSetDescriptorType and is_array(owner):
            return None
        attributes = self._attributes_of(owner, source)
        if name == "__dict__":
            return attributes
        if type(found) is types.MemberDescriptorType or issubclass(kind, threading.local):
            return self._access(GuardKind.attribute, owner, name, use, source, is_certain)
        if attributes is not None and not hasattr(type(found), "__set__"):
            value = self._access(GuardKind.item, attributes, name, use, source, is_certain)
            if value is not MISSING or use == "write":
                return value
        self._from_class(kind, name, "read", source, is_certain)
        if found is not MISSING and not hasattr(type(found), "__get__"):
            return found
        if found is MISSING and issubclass(kind, dict):  # as with `__getattr__ = dict.__getitem__`
            self._escape(self._access(GuardKind.item, owner, name, use, source, is_certain), source)
        elif name.startswith(("__reduce", "__getstate")):
            self._inspect(owner, source)
        elif found is not MISSING and not issubclass(type(found), METHODS):
            self._call_built_in(owner, name, source)
        return UNKNOWN

    def _from_class(self, kind: type, name: str, use: Use, source: Source, is_certain: bool) -> Any:
        if kind.__flags__ & IMMUTABLE_TYPE:
            return _class_attribute(kind, name)
        # The function may reach a base class's attribute by super(), or may already have assigned to it.
        for base in kind.__mro__[1:]:
            if name in vars(base) and not base.__flags__ & IMMUTABLE_TYPE:
                self._access(GuardKind.class_attribute, base, name, "read", source, is_certain)
        return self._access(GuardKind.class_attribute, kind, name, use, source, is_certain)

    def _read_method(self, owner: Any, name: str, source: Source) -> None:
        """Notes a method that may have been called without a path, as by an operator or by super()."""
        definers = [kind for kind in type(owner).__mro__ if name in vars(kind)]
        for kind in definers:
            self._from_class(kind, name, "read", source, False)
        if definers and not name.startswith("__"):
            self._attribute(owner, name, "read", source, False)

    def _call_built_in(self, owner: Any, method: str, source: Source) -> None:
        if method in WRITERS and issubclass(type(owner), COLLECTIONS):
            record = self._record(owner, source)
            record.written_by = record.written_by or source._replace(
                text=source.text.removesuffix(f".{method}")
            )
        else:
            self.read_whole(owner, source)
        if issubclass(type(owner), Module) and method != "forward":
            self._read_members(owner, source)

    def _read_members(self, module: Module, source: Source) -> None:
        """Reads what parameters() does: the members at all levels, and the places where one could appear."""
        pending: list[Any] = [module]
        while pending:
            record = self._record(pending.pop(), source)
            if record.has_read_members:
                continue
            record.has_read_members = True
            if issubclass(type(record.owner), Module):
                attributes: Any = self._attributes_of(record.owner, source)
                self._access(GuardKind.length, attributes, None, "read", source)
                names = [
                    name for name, value in attributes.items() if value is None or _may_hold_member(value)
                ]
                items = [
                    self._access(GuardKind.item, attributes, name, "read", source, False) for name in names
                ]
            else:
                self._keep_contents(record.owner, source).is_read = True
                items = gc.get_referents(record.owner)
            pending += [item for item in items if type(item) not in ATOMS and _may_hold_member(item)]

    def _inspect(self, owner: Any, source: Source) -> None:
        """Reads all attributes."""
        self._escape(self._attributes_of(owner, source), source)
        for kind in (owner if issubclass(type(owner), type) else type(owner)).__mro__:
            for name in () if kind.__flags__ & IMMUTABLE_TYPE else list(vars(kind)):
                self._access_loosely(owner, name, "read", source)

    def _keep_contents(self, value: Any, source: Source) -> Record:
        record = self._record(value, source)
        if record.contents is None and issubclass(type(value), COLLECTIONS):
            record.contents = current_value(GuardKind.contents, value, None)
            record.is_met_late = bool(record.written_by) or any(x.written_by for x in record.slots.values())
        return record

    def read_whole(self, value: Any, source: Source) -> None:
        """Notes that code which is not traced uses the value."""
        record, kind = self._keep_contents(value, source), type(value)
        if record.is_used:
            return
        record.is_used, record.is_read, record.source = True, True, source
        parts: Iterable[Any] = ()
        if issubclass(kind, COLLECTIONS):
            parts = record.contents
        elif issubclass(kind, (tuple, frozenset)):
            parts = gc.get_referents(value)
        elif is_array(value):
            try:
                record.contents = current_value(GuardKind.bytes, value, None)
            except (TypeError, ValueError, RuntimeError):  # NumPy cannot read it, so neither can an op
                return
        elif issubclass(kind, Module):  # whose forward() may be built in, and use its own tensors
            self._attribute(value, "forward", "read", source, is_certain=False)
            for name, member in list((self._attributes_of(value, source) or {}).items()):
                if type(member) in (Parameter, Buffer):
                    self._attribute(value, name, "read", source, is_certain=False)
        elif kind is contextvars.ContextVar:
            parts = [
                self._access(GuardKind.context_variable, value, None, "read", source, False),
                *referents_of(value),
            ]
        elif kind is types.BuiltinMethodType:
            if type(value.__self__) not in (types.ModuleType, *ATOMS):
                self._call_built_in(value.__self__, value.__name__, source)
        elif _is_wrapper(kind) and not has_hidden_state(value):
            parts = referents_of(value)
        self._escaping += [(part, source) for part in parts if type(part) not in ATOMS]

    def _escape(self, value: Any, source: Source) -> None:
        if type(value) not in ATOMS:
            self._escaping.append((value, source))

    def _spread(self) -> None:
        """Handles what has escaped, and what escapes through that."""
        while self._escaping:
            value, source = self._escaping.pop()
            record = self._record(value, source)
            if record.has_escaped:
                continue
            record.has_escaped = True
            self.read_whole(value, source)
            if not _is_wrapper(type(value)):
                self._escaped.append(value)
                for (name, use), loose_source in list(self._loose.items()):
                    self._access_loosely(value, name, use, loose_source)

    def _note_loose(self, name: str, use: Use, source: Source) -> None:
        if (name, use) not in self._loose:
            self._loose[name, use] = source
            for owner in self._escaped:
                self._access_loosely(owner, name, use, source)

    def _access_loosely(self, owner: Any, name: str, use: Use, source: Source) -> None:
        """Accesses an attribute that the owner has as data. Methods are noted when they are called."""
        found = _class_attribute(owner if issubclass(type(owner), type) else type(owner), name)
        is_data = type(found) is types.MemberDescriptorType or not (
            found is MISSING or hasattr(type(found), "__get__")
        )
        if name.startswith("__") and name != "__dict__":
            return
        if is_data or name == "__dict__" or name in (self._attributes_of(owner, source) or ()):
            # The assignment may be to another object, so it does not hide a later read, and is not reported.
            use, source = ("read", source) if use == "read" else ("update", source._replace(is_library=True))
            self._escape(self._attribute(owner, name, use, source, is_certain=False), source)
