"""Finds what each line of Python code reads and writes, as paths such as `self.config["rate"]`.

Whatever is not recognised becomes a use of a whole value, or an attribute of an unknown object. So bytecode
that is new here leads to more guards, and not to fewer.
"""

from __future__ import annotations

import dis
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Literal, NamedTuple

# A "free" variable belongs to an enclosing function. A "name" is looked up in the locals, then the globals.
Scope = Literal["local", "free", "global", "name"]
# What happens to the value at the end of a path. To "hold" it is to name it or to test it against None, to
# "pass" it is perhaps to give it to a function, and to "inspect" it is to read attributes by computed names.
Use = Literal["hold", "measure", "pass", "read", "inspect", "write", "update"]

CALLS = {"CALL", "CALL_FUNCTION", "CALL_METHOD"}
CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
ATTRIBUTE_STORES = {"STORE_ATTR", "DELETE_ATTR"}
IGNORED = {"EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL", "KW_NAMES"}
INSPECTORS = {"getattr", "hasattr", "setattr", "delattr", "vars", "attrgetter"}
SCOPES: dict[str, Scope] = {"FAST": "local", "DEREF": "free", "GLOBAL": "global", "NAME": "name"}


class Variable(NamedTuple):
    scope: Scope
    name: str


class Step(NamedTuple):
    """`.key`, `[key]` or `.get(key)`. The key is a constant or a Variable."""

    kind: Literal["attribute", "item", "get"]
    key: Any


class Path(NamedTuple):
    root: Variable
    steps: tuple[Step, ...]
    use: Use
    # The source of the root, and of the path up to each step.
    texts: tuple[str, ...]


def _path(root: Variable, use: Use, steps: Sequence[Step] = ()) -> Path:
    texts = [root.name]
    for kind, key in steps:
        shown = key.name if isinstance(key, Variable) else repr(key)
        texts.append(
            texts[-1] + (f".{key}" if kind == "attribute" and isinstance(key, str) else f"[{shown}]")
        )
    return Path(root, tuple(steps), use, tuple(texts))


@dataclass
class Line:
    paths: list[Path] = field(default_factory=list)
    # The attributes that the line reads or writes on objects that no path leads to, such as a call's result.
    loose_reads: set[str] = field(default_factory=set)
    loose_writes: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    # Whether it may use any of its strings as the name of an attribute.
    inspects: bool = False


class Op(NamedTuple):
    name: str
    value: Any = None
    line: int = 0
    is_jump_target: bool = False


def _ops_of(code: CodeType) -> list[Op]:
    """The instructions, in one spelling for all versions of Python."""
    lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end, 2)}
    ops: list[Op] = []
    is_target = False
    for instruction in dis.get_instructions(code):
        name, value = instruction.opname.replace("_BORROW", ""), instruction.argval
        is_target |= instruction.is_jump_target
        if name in IGNORED:
            continue
        parts = [(name, value)]
        if name.count("_FAST") == 2:
            first, second = name.split("_FAST")[:2]
            parts = [(f"{first}_FAST", value[0]), (f"{second[1:]}_FAST", value[1])]
        elif name in ("LOAD_FAST_CHECK", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"):
            parts = [("LOAD_FAST" if "FAST" in name else "LOAD_DEREF", value)]
        elif name in ("DUP_TOP", "DUP_TOP_TWO"):
            parts = [("COPY", 1)] if name == "DUP_TOP" else [("COPY", 2), ("COPY", 2)]
        elif name.startswith("INPLACE_") or (name == "BINARY_OP" and instruction.argrepr.endswith("=")):
            parts = [("INPLACE", None)]
        for part in parts:
            ops.append(Op(*part, lines.get(instruction.offset) or 0, is_target))
            is_target = False
    return ops


class _Parser:
    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.ops = _ops_of(code)
        self.lines: dict[int, Line] = {}
        # The positions of the instructions that are steps of a path.
        self.in_paths: set[int] = set()
        # The variables that have been assigned so far on each line. Their values at its start do not count.
        self.assigned: set[tuple[int, str]] = set()
        for position, op in enumerate(self.ops):
            self.parse(position, op, self.lines.setdefault(op.line, Line()))

    def at(self, position: int) -> Op:
        """An instruction that can only follow the one before it, or else a blank."""
        is_straight = position < len(self.ops) and not self.ops[position].is_jump_target
        return self.ops[position] if is_straight else Op("")

    def variable(self, op: Op, *actions: str) -> Variable | None:
        action, _, kind = op.name.partition("_")
        if action not in actions or kind not in SCOPES:
            return None
        if kind == "FAST" and op.value in self.code.co_cellvars + self.code.co_freevars:
            return None  # the cell itself, for a closure
        is_own_cell = kind == "DEREF" and op.value not in self.code.co_freevars
        return Variable("local" if is_own_cell else SCOPES[kind], op.value)

    def parse(self, position: int, op: Op, line: Line) -> None:
        if op.name == "MATCH_CLASS" or (op.name not in CONSTANTS and op.value in tuple(INSPECTORS)):
            line.inspects = True
            line.loose_reads |= self.strings_on(op.line)
        if root := self.variable(op, "LOAD"):
            self.parse_path(position, root, line)
        elif root := self.variable(op, "STORE", "DELETE"):
            self.assigned.add((op.line, root.name))
            if root.scope != "local":
                self.parse_assignment(position, root, line)
        elif op.name in ATTRIBUTE_LOADS and position not in self.in_paths:
            line.loose_reads.add(op.value)
        elif op.name in ATTRIBUTE_STORES and position not in self.in_paths:
            line.loose_writes.add(op.value)
        elif op.name == "IMPORT_NAME":
            line.imports.add(op.value)

    def strings_on(self, line: int) -> set[str]:
        constants = [op.value for op in self.ops if op.line == line and op.name == "LOAD_CONST"]
        values = [each for value in constants for each in (value if isinstance(value, tuple) else [value])]
        return {part for value in values if isinstance(value, str) for part in value.split(".")}

    def parse_assignment(self, position: int, root: Variable, line: Line) -> None:
        bare = [path for path in line.paths if path.root == root and not path.steps]
        if bare and self.ops[position - 1].name == "INPLACE":
            line.paths[line.paths.index(bare[0])] = _path(root, "update")
        else:
            line.paths.append(_path(root, "write"))

    def parse_path(self, start: int, root: Variable, line: Line) -> None:
        if (self.ops[start].line, root.name) in self.assigned:
            line.paths.append(_path(root, "read"))
            return
        if root.name == "super" and self.code.co_argcount > 0:  # which finds `self` without loading it
            line.paths.append(_path(Variable("local", self.code.co_varnames[0]), "read"))
        steps: list[Step] = []
        position, use = start + 1, None
        while use is None and (found := self.step_at(position, self.ops[start].line)):
            step, length, use = found
            steps.append(step)
            self.in_paths.update(range(position, position + length))
            position += length
        before = self.ops[start - 1]
        function = before.value if start > 0 and before.name in ("LOAD_GLOBAL", "LOAD_NAME") else None
        if use is None and function in ("getattr", "hasattr") and (keys := self.call_keys(position, 1)):
            steps.append(Step("attribute", keys[0]))
            use = "read"
        line.paths.append(_path(root, use or self.use_at(position, function), steps))

    def key_at(self, position: int) -> list[Any]:
        """The constant or the Variable that an instruction loads, in a list that is otherwise empty."""
        op = self.at(position)
        if op.name in CONSTANTS:
            return [op.value]
        variable = self.variable(op, "LOAD")
        return [variable] if variable and (op.line, op.value) not in self.assigned else []

    def call_keys(self, position: int, earlier_arguments: int) -> list[Any]:
        """The key of a call whose last arguments, from `position` on, are a key and perhaps a default."""
        for count in (1, 2):
            call = self.at(position + count)
            is_call = call.name in CALLS and call.value == earlier_arguments + count
            if is_call and self.key_at(position + count - 1):
                return self.key_at(position)
        return []

    def step_at(self, position: int, line: int) -> tuple[Step, int, Use | None] | None:
        """A step, its number of instructions, and the use if it ends the path."""
        op = self.at(position)
        following = [self.at(position + offset).name for offset in (1, 2, 3)]
        if op.name in ("LOAD_ATTR", "LOAD_METHOD"):
            if op.value == "get" and (keys := self.call_keys(position + 1, 0)):
                return Step("get", keys[0]), 1, "read"
            return Step("attribute", op.value), 1, None
        if op.name in ATTRIBUTE_STORES:
            return Step("attribute", op.value), 1, "write"
        if op[:2] == ("COPY", 1) and following[0] == "LOAD_ATTR":
            return Step("attribute", self.ops[position + 1].value), 2, "update"
        if op.line != line or not (keys := self.key_at(position)):
            return None
        if following[0] == "BINARY_SUBSCR":
            return Step("item", keys[0]), 2, None
        if following[0] in ("STORE_SUBSCR", "DELETE_SUBSCR"):
            return Step("item", keys[0]), 2, "write"
        if following == ["COPY", "COPY", "BINARY_SUBSCR"]:
            return Step("item", keys[0]), 4, "update"
        return None

    def use_at(self, position: int, function: str | None) -> Use:
        op = self.at(position)
        if function in INSPECTORS:
            return "inspect"
        if function == "len" and op.name in CALLS:
            return "measure"
        is_none_test = op.name.endswith("_NONE") or (
            op[:2] == ("LOAD_CONST", None) and self.at(position + 1).name == "IS_OP"
        )
        # The paths that start at a new name are followed from its next line on.
        if is_none_test or (op.name == "STORE_FAST" and self.at(position + 1).line != op.line):
            return "hold"
        is_argument = op.name.startswith("CALL") or op.name in CONSTANTS or self.variable(op, "LOAD")
        return "pass" if is_argument else "read"


# By id, because code objects that differ in their line numbers may be equal.
_parsed: dict[int, dict[int, Line]] = {}


def lines_of(code: CodeType) -> dict[int, Line]:
    """What the code reads and writes, by line number."""
    if id(code) not in _parsed:
        _parsed[id(code)] = _Parser(code).lines
        weakref.finalize(code, _parsed.pop, id(code), None).atexit = False
    return _parsed[id(code)]
