"""Tries an upgrade on made-up messages of a saved shape, to learn the shapes that it gives them."""

import json
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from outbox.messages import upgrades
from outbox.messages.upgrades import Upgrade, UpgradeFailed
from outbox.schemas import changes
from outbox.schemas.changes import Fault
from outbox.schemas.shapes import Shape

SAMPLES = 200  # Each picks its own members of the unions and enums, and its own kinds of text.
_TEXTS = ("{}", "Ada L{}", "ada{}@example.org", "{}-01-01")


class Verdict(NamedTuple):
    faults: list[Fault]
    is_upgraded: bool = False  # Whether the upgrade does anything to such messages.
    doubt: str = ""  # Why it could not be tried.


def judge(old: Shape, new: Shape, upgrade: Upgrade | None, path: str, *, avro: bool = False) -> Verdict:
    """Whether the class of the shape `new`, with its upgrade, reads every message of the shape `old`."""
    if upgrade is None:
        return Verdict(changes.faults(old, new, path))
    found, is_upgraded, doubt, got_through = [], False, "", False
    for seed in range(SAMPLES):
        sample = Sample(old, seed, avro=avro)
        before = sample.shape_of(sample.fields)
        try:
            after = sample.shape_of(upgrades.apply(upgrade, sample.fields))
        except UpgradeFailed as failure:
            if _is_surely_at_fault(failure, old, new):
                found.append(Fault(f"{path} cannot be read: {failure}. An upgrade gets the fields of every version."))
            else:  # It may have wanted a real name, code or address.
                doubt = f"The fields of {path} are not checked: on made-up values, {failure}. Test it yourself."
            continue
        is_upgraded, got_through = is_upgraded or after != before, True
        found += changes.faults(after, new, path)
    doubt = "" if got_through else doubt
    return Verdict(list(dict.fromkeys(found)), is_upgraded or bool(doubt), doubt)


def moves(old: Shape, upgrade: Upgrade | None, source: str, target: str, *, avro: bool) -> bool:
    """Whether the upgrade gives one field the value that another had."""
    fields = Sample(old, 0, avro=avro).fields
    value = fields.get(source)
    try:
        return value is not None and str(upgrades.apply(upgrade, fields).get(target)) == str(value)
    except UpgradeFailed:
        return False


def _is_surely_at_fault(failure: UpgradeFailed, *shapes: Shape) -> bool:
    """It has returned no dict, or asked for a field that this version lacks."""
    cause = failure.__cause__
    if isinstance(cause, KeyError) and cause.args and isinstance(name := cause.args[0], str):
        return name.isidentifier() and name not in json.dumps([_enum_values(shape) for shape in shapes])
    return cause is None


def _enum_values(shape: Shape) -> list[Any]:
    if isinstance(shape, dict) and isinstance(shape.get("enum"), list):
        return list(shape["enum"])
    parts = shape.values() if isinstance(shape, dict) else shape if isinstance(shape, list) else ()
    return [value for part in parts for value in _enum_values(part)]


class Sample:
    """The fields of one message. Each value is an object of its own, so it is recognised wherever it is moved."""

    def __init__(self, shape: Shape, seed: int, *, avro: bool) -> None:
        self._random = random.Random(seed)
        self._avro = avro
        self._made: dict[int, tuple[Any, Shape]] = {}
        self.fields: dict[str, Any] = self._make(shape)

    def shape_of(self, value: Any) -> Shape:
        if id(value) in self._made:
            return self._made[id(value)][1]
        match value:
            case dict():
                return {"fields": {str(name): self.shape_of(part) for name, part in value.items()}, "optional": []}
            case list() | tuple() | set() | frozenset():
                return {"tuple": [self.shape_of(part) for part in value]}
            case None:
                return "None"
            case bool() | float() | bytes() | date() | time() | timedelta() | UUID() | Decimal():
                return type(value).__name__
            case str():
                return changes.MADE_TEXT
            case int():
                return changes.MADE_NUMBER
        return changes.MADE_OBJECT

    def _make(self, shape: Shape) -> Any:
        match shape:
            case {"fields": fields}:
                return {name: self._make(part) for name, part in fields.items()}
            case {"union": members}:
                return self._make(self._random.choice(members))
            case {"list": item}:
                return [self._make(item)]
            case {"tuple": items}:
                return [self._make(item) for item in items]
            case {"dict": item}:
                return {"1": self._make(item)}
            case {"enum": values}:
                value = self._random.choice(values)
                shape = {"enum": [value]}
            case "None":
                return None
            case "bool":
                return self._random.random() < 0.5
            case "str":
                value = self._random.choice(_TEXTS).format(1000 + len(self._made))
            case _:
                value = _value(shape, 1000 + len(self._made))
                if shape in changes.TEXTUAL and not self._avro:
                    value, shape = msgspec.to_builtins(value), f"the text of a {shape}"
        self._made[id(value)] = value, shape
        return value


def _value(name: str, number: int) -> Any:
    moment = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=number)
    values = {
        "int": number,
        "float": number + 0.5,
        "bytes": b"%d" % number,
        "datetime": moment,
        "date": moment.date(),
        "time": moment.time(),
        "timedelta": timedelta(seconds=number),
        "UUID": UUID(int=number),
        "Decimal": Decimal(f"{number}.00"),
    }
    return values.get(name, str(number))
