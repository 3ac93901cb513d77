"""Errors for mistakes that would otherwise do nothing silently, such as assigning to an option."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from tachy._core import InputError


class FixedOptionError(InputError, AttributeError):
    """An option was assigned to."""


class FixedOptions:
    """Mixin that rejects assignment to an attribute named like an option. Other attributes are allowed."""

    _option_names: ClassVar[Collection[str]]
    # The error's advice on how to change an option.
    _to_change_option: ClassVar[str]

    def _refuse_assignment(self, name: str) -> NoReturn:
        raise FixedOptionError(f"assigning to {name} would change nothing; {self._to_change_option}")

    if not TYPE_CHECKING:  # so that a type checker still reports unknown attributes

        def __setattr__(self, name: str, value: object) -> None:
            is_new = "_engine" in vars(self) and name not in vars(self) and not name.startswith("_")
            if is_new and difflib.get_close_matches(name, self._option_names, 1, 0.9):
                self._refuse_assignment(name)
            super().__setattr__(name, value)


class OptionValues(dict[str, Any]):
    """A dict of options that rejects writes, which would not reach the model. Copies are plain dicts.

    Its items are also attributes.
    """

    def __init__(self, values: dict[str, Any], refuse: Callable[[str], NoReturn]) -> None:
        super().__init__(values)
        vars(self)["_refuse"] = refuse

    def __setitem__(self, name: str, value: object) -> None:
        self._refuse(f"options[{name!r}]")

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"there is no option {name}") from None

    def __setattr__(self, name: str, value: object) -> None:
        self._refuse(f"options.{name}")

    def update(self, *others: Any, **values: Any) -> None:
        self._refuse("options")

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


if TYPE_CHECKING:
    constructor = classmethod
else:

    class constructor(classmethod):
        """A classmethod that makes a new object. It raises on an instance, which it would not change."""

        def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
            if instance is None:
                return super().__get__(None, owner)

            def refuse(*arguments: object, **keywords: object) -> NoReturn:
                name = self.__func__.__name__
                raise InputError(
                    f"{name}() makes a new object and would leave this one as it is; write "
                    f"`model = {type(instance).__name__}.{name}(...)`"
                )

            return refuse
