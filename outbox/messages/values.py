"""What both codecs know about Python's values."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from inspect import get_annotations
from typing import Any, Self

from django.utils.functional import Promise


class Unfit(ValueError):
    """A value that would not arrive as it is. Its path grows as the error leaves each container."""

    def __init__(self, reason: str, path: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = path

    def within(self, step: str) -> Self:
        self.path = step + self.path
        return self

    def __str__(self) -> str:
        return f"{self.path} {self.reason}."


def real(kind: Any) -> Any:
    """The class that one of freezegun's stands in for. It swaps them in every module, ours and the annotations too."""
    if getattr(kind, "__module__", "") == "freezegun.api":
        return next(base for base in kind.__mro__ if base.__module__ == "datetime")
    return kind


_EXACT: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    bool: bool,
    int: int.__int__,
    float: float.__float__,
    bytes: lambda value: bytes(memoryview(value)),
    Decimal: Decimal,
    real(datetime): lambda value: real(datetime).combine(value, value.timetz()),
    real(date): lambda value: real(date)(value.year, value.month, value.day),
    time: lambda value: time(value.hour, value.minute, value.second, value.microsecond, value.tzinfo),
    timedelta: lambda value: timedelta(value.days, value.seconds, value.microseconds),
}


def plain(value: Any) -> Any:
    """The built-in value behind an enum's member, a lazy text or a subclass such as SafeString. Others stay."""
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, Promise):
        return plain(value + "")  # Unlike str(), this fails for what is not text.
    for base in type(value).__mro__:
        if base in _EXACT:
            return value if base is type(value) else _EXACT[base](value)
    return value


@cache
def field_names(kind: Any) -> tuple[str, ...] | None:
    """The fields of a dataclass, an attrs class or a msgspec Struct, and None for any other class."""
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind))
    if hasattr(kind, "__attrs_attrs__"):
        return tuple(field.name for field in kind.__attrs_attrs__)
    return getattr(kind, "__struct_fields__", None)


@cache
def unsent_names(kind: Any) -> tuple[str, ...]:
    """What looks like a field and is none, because the class that declares it lacks @dataclass."""
    undecorated = (base for base in kind.__mro__ if "__dataclass_fields__" not in vars(base))
    declared = (name for base in undecorated for name in get_annotations(base) if not name.startswith("_"))
    return tuple(name for name in declared if name not in (field_names(kind) or ()))
