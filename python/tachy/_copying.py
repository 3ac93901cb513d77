"""Lets `copy` and `pickle` handle built-in functions and methods, such as the tachy.relu of a Sequential."""

import copyreg
from typing import Any

from tachy import _core


def _by_name(function: Any) -> str:
    return str(function.__qualname__)


def _by_owner(method: Any) -> tuple[Any, ...]:
    return getattr, (method.__self__, method.__name__)


def install() -> None:
    """Has them copied and pickled as Python's own functions and methods are."""
    copyreg.pickle(type(_core.relu), _by_name)
    copyreg.pickle(type(_core.Tensor.relu), _by_name)
    copyreg.pickle(type(_core.RandomStream().bits), _by_owner)
