"""Converts numbers, arrays, random generators and containers to and from JSON. Loading never runs code."""

from __future__ import annotations

import base64
import random
from collections import deque
from typing import Any

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd


class UnstorableError(Exception):
    """A value is of a type that cannot be stored. The message is the type's name."""


def dump(value: Any) -> Any:
    """`value` as JSON data. A type that JSON lacks becomes a list that starts with the type's name."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcUS":
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return [kind, value.dtype.str, list(value.shape), base64.b64encode(value.tobytes()).decode()]
    if isinstance(value, bytes):
        return ["bytes", base64.b64encode(value).decode()]
    if isinstance(value, dict):
        return ["dict", *([dump(key), dump(item)] for key, item in value.items())]
    if type(value) in (list, tuple):
        return [type(value).__name__, *map(dump, value)]
    if type(value) is set:
        return ["set", *sorted(map(dump, value), key=repr)]
    if type(value) is deque:
        return ["deque", value.maxlen, *map(dump, value)]
    if type(value) is RunningMeanStd:
        return ["RunningMeanStd", dump(vars(value))]
    if type(value) is np.random.Generator:
        return ["Generator", dump(value.bit_generator.state)]
    if type(value) is np.random.RandomState:
        return ["RandomState", dump(value.get_state())]
    if type(value) is random.Random:
        return ["Random", dump(value.getstate())]
    raise UnstorableError(type(value).__name__)


def load(stored: Any) -> Any:
    """The inverse of dump()."""
    value: Any
    match stored:
        case ["array" | "scalar" as kind, dtype, shape, text]:
            array = np.frombuffer(base64.b64decode(text), dtype).reshape(shape).copy()
            return array if kind == "array" else array[()]
        case ["bytes", text]:
            return base64.b64decode(text)
        case ["dict", *pairs]:
            return {load(key): load(item) for key, item in pairs}
        case ["list" | "tuple" | "set" as kind, *items]:
            return {"list": list, "tuple": tuple, "set": set}[kind](map(load, items))
        case ["deque", limit, *items]:
            return deque(map(load, items), limit)
        case ["RunningMeanStd", fields]:
            value = RunningMeanStd.__new__(RunningMeanStd)
            vars(value).update(load(fields))
        case ["Generator", fields]:
            state = load(fields)
            kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
            value = np.random.Generator(kinds[state["bit_generator"]](0))
            value.bit_generator.state = state
        case ["RandomState", fields]:
            value = np.random.RandomState(0)
            value.set_state(load(fields))
        case ["Random", fields]:
            value = random.Random(0)
            value.setstate(load(fields))
        case _:
            return stored
    return value
