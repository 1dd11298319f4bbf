"""What the tests of both codecs put into events."""

from dataclasses import InitVar, dataclass, field
from datetime import UTC, datetime
from enum import Enum, StrEnum
from typing import NamedTuple, TypedDict

from django.db import models

from outbox import Event

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def declare(module, **fields):
    """An event named Held, whose key is x."""
    body = {"__module__": module, "__annotations__": fields}
    return dataclass(frozen=True)(type("Held", (Event,), body, aggregate="value", key="x"))


@dataclass(frozen=True)
class Method:
    kind: str


@dataclass(frozen=True)
class Card(Method):
    last4: str


class Cash(Method):
    pass


@dataclass(frozen=True)
class Wallet:
    method: Method = field(compare=False)


@dataclass(frozen=True)
class Cents:
    amount: int

    def __post_init__(self):
        object.__setattr__(self, "amount", self.amount * 100)


@dataclass(frozen=True)
class Code:
    text: str
    length: int = field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "text", self.text.upper())
        object.__setattr__(self, "length", len(self.text))


@dataclass(frozen=True)
class Unset:
    later: int = field(init=False, repr=False)


@dataclass(frozen=True)
class Salted:
    text: str
    salt: InitVar[str] = ""


class Point(NamedTuple):
    x: float
    y: float = 0


class Address(TypedDict):
    city: str


class Colour(Enum):
    RED = "red"


class Size(StrEnum):
    SMALL = "small"
    OTHER = "other"

    @classmethod
    def _missing_(cls, value):
        return cls.OTHER


class Plan(models.TextChoices):
    SMALL = "small", "Small"


class Rank(models.IntegerChoices):
    FIRST = 1, "First"


class Count(int):
    def __str__(self):
        return "many"
