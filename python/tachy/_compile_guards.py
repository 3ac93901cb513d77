"""Turns what a recording read into guards, and finds what it changed.

Only objects that the function could reach before the call count. The rest are its own temporaries.
"""

from __future__ import annotations

import gc
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from tachy._compile_reads import (
    ATOMS,
    COLLECTIONS,
    LIBRARIES,
    Reads,
    Record,
    Slot,
    Source,
    has_hidden_state,
    package_of,
    referents_of,
)
from tachy._core import MISSING, CompiledBase, GuardKind, current_value, is_tracer, same_value

# Comparing a larger array or list on every call is worth a warning.
LARGE_BYTES = 1 << 20


def holds_tracer(value: object) -> bool:
    """Whether a tensor of the current recording is the value, or lies a few references inside it."""
    level = [value]
    for _ in range(5):
        if any(map(is_tracer, level)):
            return True
        outside = (type, types.ModuleType, types.FunctionType)
        level = gc.get_referents(*{id(x): x for x in level if not issubclass(type(x), outside)}.values())
    return False


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _has_replaceable_dict(kind: type) -> bool:
    return kind.__dictoffset__ != 0 and not issubclass(kind, (types.ModuleType, threading.local))


def _restore(kind: GuardKind, owner: Any, key: Any, value: Any) -> None:
    if kind is GuardKind.contents:
        owner.clear()
        if issubclass(type(owner), dict):
            owner.update(zip(value[::2], value[1::2], strict=True))
        else:
            owner.extend(value)
    elif kind is GuardKind.item:
        owner.pop(key) if value is MISSING else owner.__setitem__(key, value)
    else:
        name = "cell_contents" if kind is GuardKind.cell else key
        delattr(owner, name) if value is MISSING else setattr(owner, name, value)


class Guards:
    """The findings on one recording. Making them undoes the assignments that are listed in `escapes`."""

    def __init__(self, reads: Reads, roots: Iterable[Any]) -> None:
        # Each is (kind, owner, key, value, label), as bindings/guards.h takes it.
        self.guards: list[tuple[GuardKind, Any, Any, Any, str]] = []
        # Assignments of a tracer to something that the next call would read.
        self.escapes: list[Source] = []
        # Changes that a replay does not repeat, and values that are slow to compare.
        self.side_effects: list[Source] = []
        self.large_values: list[Source] = []
        self._reads = reads
        self._pending = [*roots, *reads.roots.values()]
        self._cells: dict[int, tuple[types.CellType, list[Slot]]] = {}
        seen: dict[int, Any] = {}
        while self._pending:
            value = self._pending.pop()
            if type(value) not in ATOMS and id(value) not in seen:
                seen[id(value)] = value
                self._visit(value, reads.records.get(id(value)))
        for cell, slots in self._cells.values():
            # Several functions may share the cell. One that assigns to it has seen the oldest value.
            slot = replace(
                next(
                    (slot for slot in slots if slot.written_by),
                    Slot(current_value(GuardKind.cell, cell, None), slots[0].source),
                ),
                is_input=any(slot.is_input for slot in slots),
                is_certain_input=any(slot.is_certain_input for slot in slots),
                is_read_back=any(slot.is_read_back for slot in slots),
            )
            self._judge_slot(GuardKind.cell, cell, None, slot)
        if not reads.is_complete:
            self._never_reuse("what it reads, which a debugger hides,")

    def _never_reuse(self, label: str) -> None:
        self.guards.insert(0, (GuardKind.unknown, None, None, None, label))

    def _changes_input(self, source: Source) -> None:
        self._never_reuse(
            f"`{source.text}` ({source.file}:{source.line}), which the function itself changes,"
        )

    def _add(self, kind: GuardKind, owner: Any, key: Any, value: Any, source: Source) -> None:
        self.guards.append((kind, owner, key, value, f"`{source.text}` ({source.file}:{source.line})"))

    def _visit(self, value: Any, record: Record | None) -> None:
        kind = type(value)
        attributes = None if record is None else record.attributes
        self._pending += [kind, attributes]
        if record is not None:
            self._judge(record)
            if id(attributes) in self._reads.records and _has_replaceable_dict(kind):
                self._add(GuardKind.object_dict, value, kind, attributes, record.source)
        if kind is types.FunctionType:
            self._visit_function(value)
        elif issubclass(kind, type):
            self._pending += value.__mro__
        elif issubclass(kind, CompiledBase):
            self._pending.append(value.__wrapped__)
        elif not issubclass(kind, (*COLLECTIONS, types.ModuleType)):
            # Attributes are reached through their slots, which have the values from before the call.
            known = set(map(id, (attributes or {}).values()))
            self._pending += [part for part in referents_of(value) if id(part) not in known]

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if id(code) not in self._reads.codes:
            return
        ran = [self._reads.codes[id(each)][1] for each in _codes_in(code) if id(each) in self._reads.codes]
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if slots := [variables[name] for variables in ran if name in variables]:
                self._cells.setdefault(id(cell), (cell, []))[1].extend(slots)
                self._pending += [
                    current_value(GuardKind.cell, cell, None),
                    *(slot.before for slot in slots),
                ]
        self._pending += [function.__defaults__, *(function.__kwdefaults__ or {}).values()]
        if package_of(function.__globals__) in LIBRARIES:
            return
        source = Source(function.__name__, code.co_filename, code.co_firstlineno, False)
        self._add(GuardKind.code, function, None, code, source)
        if function.__defaults__:
            self._add(GuardKind.attribute, function, "__defaults__", function.__defaults__, source)
        if keywords := function.__kwdefaults__:
            self._add(GuardKind.attribute, function, "__kwdefaults__", keywords, source)
            self._add(
                GuardKind.contents,
                keywords,
                None,
                current_value(GuardKind.contents, keywords, None),
                source,
            )

    def _judge(self, record: Record) -> None:
        owner = record.owner
        is_written = record.written_by is not None
        for (kind, key), slot in record.slots.items():
            if slot.is_input:
                self._pending.append(slot.before)
            is_written |= self._judge_slot(kind, owner, key, slot, record.is_read and kind is GuardKind.item)
        # An item may have been read after it was written by a method, or by another index.
        can_hide_write = record.written_by is not None or issubclass(type(owner), list)
        if is_written and can_hide_write and any(slot.is_input for slot in record.slots.values()):
            self._changes_input(record.written_by or record.source)
        elif record.written_by is not None and not record.is_read:
            self.side_effects.append(record.written_by)
        is_resized = is_written and (GuardKind.length, None) in record.slots
        if record.is_read and has_hidden_state(owner):
            self._changes_input(record.source)
        elif (record.is_read or is_resized) and record.contents is not None:
            self._judge_contents(record, is_written and record.is_met_late)

    def _judge_contents(self, record: Record, has_missed_write: bool) -> None:
        kind = GuardKind.bytes if type(record.contents) is bytes else GuardKind.contents
        if kind is GuardKind.contents:
            self._pending += [item for item in record.contents if type(item) not in ATOMS]
        if sys.getsizeof(record.contents) > LARGE_BYTES:
            self.large_values.append(record.source)
        now = current_value(kind, record.owner, None)
        if same_value(record.contents, now) and not has_missed_write:
            self._add(kind, record.owner, None, record.contents, record.source)
        elif (
            type(record.owner) in (list, dict)
            and any(map(is_tracer, now))
            and not any(map(is_tracer, record.contents))
        ):
            _restore(kind, record.owner, None, record.contents)
            self.escapes.append(record.written_by or record.source)
        else:
            self._changes_input(record.written_by or record.source)

    def _judge_slot(self, kind: GuardKind, owner: Any, key: Any, slot: Slot, is_read: bool = False) -> bool:
        """Returns whether the function has changed the slot. `is_read` says that it read all of the owner."""
        now = current_value(kind, owner, key)
        is_changed = not same_value(slot.before, now)
        if is_changed and holds_tracer(now):
            if (
                slot.is_certain_input
                or is_read
                or (slot.is_updated and not (slot.written_by or slot.source).is_library)
            ):
                _restore(kind, owner, key, slot.before)
                self.escapes.append(slot.written_by or slot.source)
        elif slot.written_by and not (slot.is_read_back or is_read):
            if is_changed or not slot.is_updated:  # or else the line has only the update in a branch
                self.side_effects.append(slot.written_by)
        elif slot.written_by and not slot.is_input and type(now) in (type(None), bool, int, float, str):
            # A replay leaves the assignment out, so the value must be there already.
            self._add(kind, owner, key, now, slot.written_by)
        if slot.is_input and is_changed:
            self._changes_input(slot.written_by or slot.source)
        elif slot.is_input:
            self._add(kind, owner, key, slot.before, slot.source)
        return is_changed
