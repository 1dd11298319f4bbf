"""A dataclass's Avro schema, and the function that checks an instance and lays it out for that schema."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import MISSING, Field, fields, is_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation
from enum import StrEnum
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from outbox.avro import Digits

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SUPPORTED = (
    "Use bool, int, float, str, UUID, datetime, date, Annotated[Decimal, Digits(...)], a StrEnum, a dataclass, "
    "tuple[X, ...] or X | None."
)


class SchemaError(Exception):
    """A fault in the messages or their committed versions. Its text says how to mend it."""


class Shape(NamedTuple):
    schema: Any
    # fastavro would take a float for a decimal and any text for a UUID, so it is given only checked primitives.
    flatten: Callable[[Any], Any]


def derive(kind: type, namespace: str) -> Shape:
    """Neither modules nor docstrings enter the schema, so moving or documenting a class makes no new version."""
    shape = _Deriver().record(kind, kind.__name__)
    return shape._replace(schema={"namespace": namespace, **shape.schema})


def fingerprint(schema: dict[str, Any]) -> str:
    # Avro's own canonical form leaves out defaults and logical types, so a changed scale would keep its id.
    return hashlib.sha256(json.dumps(schema, sort_keys=True).encode()).hexdigest()[:16]


def _long(value: int) -> int:
    if not -(2**63) <= value < 2**63:
        raise ValueError("does not fit in 64 bits")
    return value


def _text(value: str) -> str:
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ValueError("holds half of a surrogate pair") from None
    return value


def _microseconds(value: datetime) -> int:
    if value.utcoffset() is None:
        raise ValueError("needs a time zone")
    return (value - _EPOCH) // timedelta(microseconds=1)


_SCALARS: dict[type, tuple[Any, Callable[[Any], Any]]] = {
    bool: ("boolean", bool),
    int: ("long", _long),
    float: ("double", float),
    str: ("string", _text),
    UUID: ({"type": "string", "logicalType": "uuid"}, str),
    datetime: ({"type": "long", "logicalType": "timestamp-micros"}, _microseconds),
    date: ({"type": "int", "logicalType": "date"}, lambda value: (value - _EPOCH.date()).days),
}
# Subclasses in Python, but not the same thing on the wire.
_IMPOSTORS: dict[type, type] = {int: bool, date: datetime}


def _wrong_type(path: str, expected: type, value: object) -> ValueError:
    return ValueError(f"{path} must be {expected.__name__}, not {type(value).__name__}.")


def _scalar(kind: type, schema: Any, convert: Callable[[Any], Any], path: str) -> Shape:
    impostor = _IMPOSTORS.get(kind)

    def flatten(value: Any) -> Any:
        if not isinstance(value, kind) or type(value) is impostor:
            raise _wrong_type(path, kind, value)
        try:
            return convert(value)
        except ValueError as error:
            raise ValueError(f"{path} {error}.") from None

    return Shape(schema, flatten)


def _decimal(digits: Digits, path: str) -> Shape:
    exact = Context(prec=digits.precision, traps=[Inexact, InvalidOperation])
    step = Decimal(1).scaleb(-digits.scale)

    def convert(value: Decimal) -> bytes:
        try:
            unscaled = int(exact.scaleb(exact.quantize(value, step), digits.scale))
        except (DecimalException, ValueError):
            limit = f"{digits.precision} digits, {digits.scale} of them after the point"
            raise ValueError(f"is {value}, which does not fit in {limit}") from None
        return unscaled.to_bytes(unscaled.bit_length() // 8 + 1, signed=True)

    schema = {"type": "bytes", "logicalType": "decimal", "precision": digits.precision, "scale": digits.scale}
    return _scalar(Decimal, schema, convert, path)


def _array(item: Shape, path: str) -> Shape:
    def flatten(values: Any) -> list[Any]:
        if not isinstance(values, tuple | list):
            raise _wrong_type(path, tuple, values)
        return list(map(item.flatten, values))

    return Shape({"type": "array", "items": item.schema}, flatten)


class _Deriver:
    def __init__(self) -> None:
        self._named: dict[str, type] = {}
        self._open: set[type] = set()

    def record(self, kind: type, path: str) -> Shape:
        if "__dataclass_fields__" not in vars(kind) or not fields(kind):
            raise SchemaError(f"{path}: {kind.__name__} needs @dataclass and at least one field.")
        if kind in self._open:
            raise SchemaError(f"{path}: {kind.__name__} contains itself. Refer to the other one by its id.")
        self._open.add(kind)
        hints = get_type_hints(kind, include_extras=True)
        shapes = {it.name: self._field(it, hints[it.name], f"{path}.{it.name}") for it in fields(kind)}
        self._open.remove(kind)
        steps = [(name, shape.flatten) for name, shape in shapes.items()]

        def flatten(value: Any) -> dict[str, Any]:
            if not isinstance(value, kind):
                raise _wrong_type(path, kind, value)
            return {name: step(getattr(value, name)) for name, step in steps}

        return Shape(self._define(kind, path, type="record", fields=[it.schema for it in shapes.values()]), flatten)

    def _field(self, field: Field[Any], hint: Any, path: str) -> Shape:
        if field.default_factory is not MISSING:
            raise SchemaError(f"{path}: a schema holds a constant default, so give one in place of default_factory.")
        schema, flatten = self._shape(hint, path)
        entry = {"name": field.name, "type": schema}
        if field.default is not MISSING:
            try:
                default = flatten(field.default)
            except ValueError as error:
                raise SchemaError(f"The default of {error}") from None
            entry["default"] = json.loads(json.dumps(default, default=lambda raw: raw.decode("latin-1")))
            if isinstance(schema, list) and default is not None:
                entry["type"] = schema[::-1]  # A union's default has to be of its first type.
        return Shape(entry, flatten)

    def _shape(self, hint: Any, path: str) -> Shape:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is Annotated:
            digits = [note for note in arguments if isinstance(note, Digits)]
            if arguments[0] is Decimal and digits:
                return _decimal(digits[-1], path)
        elif origin in (Union, UnionType):
            if len(arguments) == 2 and NoneType in arguments:
                schema, flatten = self._shape(next(it for it in arguments if it is not NoneType), path)
                return Shape(["null", schema], lambda value: None if value is None else flatten(value))
        elif origin is tuple:
            if arguments[1:] == (...,):
                return _array(self._shape(arguments[0], path), path)
        elif hint in _SCALARS:
            return _scalar(hint, *_SCALARS[hint], path)
        elif isinstance(hint, type) and is_dataclass(hint):
            return self.record(hint, path)
        elif isinstance(hint, type) and issubclass(hint, StrEnum):
            symbols = [member.value for member in hint]
            if not all(map(_NAME.fullmatch, symbols)):
                raise SchemaError(f"{path}: Avro needs the values of {hint.__name__} to be identifiers.")
            return _scalar(hint, self._define(hint, path, type="enum", symbols=symbols), str, path)
        raise SchemaError(f"{path}: {hint} has no Avro type. {_SUPPORTED}")

    def _define(self, kind: type, path: str, **definition: Any) -> Any:
        """Avro defines a name once, and refers to it from then on."""
        name = kind.__name__
        if name not in self._named:
            self._named[name] = kind
            return {"name": name, **definition}
        if self._named[name] is not kind:
            raise SchemaError(f"{path}: this message holds two different classes named {name}. Rename one.")
        return name
