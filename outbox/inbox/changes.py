"""Debezium's change events, with or without Kafka Connect's schema around them."""

import re
from base64 import b64decode, b64encode
from dataclasses import dataclass, fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import inspect

from outbox.messages import as_json

T = TypeVar("T")

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001 - a number stands only for a column without a zone.
_UNAVAILABLE = "__debezium_unavailable_value"
_PLACEHOLDERS = (_UNAVAILABLE, [_UNAVAILABLE], _UNAVAILABLE.encode(), b64encode(_UNAVAILABLE.encode()).decode())
_TICKS_A_SECOND = {
    f"{prefix}{name}": ticks
    for prefix, ticks in [("", 10**3), ("Micro", 10**6), ("Nano", 10**9)]
    for name in ("Timestamp", "Time", "Duration")
}
_KEEP_THE_SCHEMA = "Keep the schema in the records, or have the connector send this column as text"


@dataclass(frozen=True)
class Change(Generic[T]):
    """One row's change. `op` is "c" (create), "u" (update), "d" (delete), "r" (read by a snapshot) or "t" (truncate).

    Unless the table has `REPLICA IDENTITY FULL`, an update has no `before`, and a delete's has only the primary key.
    """

    op: str
    before: T | None
    after: T | None


class _Schema(msgspec.Struct):
    field: str = ""
    name: str | None = None
    parameters: dict[str, Any] | None = None
    fields: list["_Schema"] = []
    items: "_Schema | None" = None


class _Event(msgspec.Struct):
    op: str
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None


class _Enveloped(msgspec.Struct):
    schema: _Schema | None
    payload: _Event


def read(document: Any, kind: type[T]) -> Change[T]:
    columns: dict[str, _Schema] = {}
    if isinstance(document, dict) and "payload" in document and "op" not in document:
        enveloped = msgspec.convert(document, _Enveloped)
        event, parts = enveloped.payload, enveloped.schema.fields if enveloped.schema else []
        columns = {column.field: column for part in parts if part.field == "after" for column in part.fields}
    else:
        event = msgspec.convert(document, _Event)
    before = event.before and _row(event.before, "before", columns, kind, partial=True)
    after = event.after and _row(event.after, "after", columns, kind, partial=False)
    return Change(event.op, before or None, after or None)


def _row(row: dict[str, Any], side: str, columns: dict[str, _Schema], kind: Any, *, partial: bool) -> Any:
    declared, row = _declared(kind), dict(row)
    for name in declared.keys() & row.keys() if declared else row:
        try:
            if row[name] in _PLACEHOLDERS:
                raise ValueError("PostgreSQL left out a large, unchanged value. Give the table REPLICA IDENTITY FULL")
            row[name] = _column(row[name], columns.get(name), declared.get(name, frozenset()))
        except (ValueError, ArithmeticError, msgspec.MsgspecError) as error:
            if row[name] or not partial:
                raise ValueError(f"{error} - at `$.{side}.{name}`") from error
            row[name] = None
    try:
        return _what_there_is(row, kind) if partial and is_dataclass(kind) else as_json.convert(row, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}, in `{side}`") from error


def _what_there_is(row: dict[str, Any], kind: Any) -> Any:
    """Beside its key, an old row may have null or empty values in every column. A field that refuses one is None."""
    try:
        return as_json.convert(row, kind, strict=False)
    except msgspec.ValidationError:
        made = object.__new__(kind)  # Without its `__post_init__`, which is written for whole rows.
    for field in fields(kind):
        try:
            value = as_json.convert(row.get(field.name), as_json.hints(kind)[field.name], strict=False)
        except msgspec.ValidationError as error:
            if row.get(field.name):
                raise msgspec.ValidationError(f"{error} - at `$.{field.name}`") from error
            value = None
        object.__setattr__(made, field.name, value)
    return made


@cache
def _declared(kind: Any) -> dict[str, frozenset[type]]:
    """For each field, the kinds of value that it takes."""
    return {field.encode_name: _choices(field.type) for field in getattr(_bare(inspect.type_info(kind)), "fields", ())}


def _choices(hint: inspect.Type) -> frozenset[type]:
    return frozenset(type(_bare(choice)) for choice in getattr(_bare(hint), "types", [hint]))


def _bare(hint: inspect.Type) -> inspect.Type:
    return hint.type if isinstance(hint, inspect.Metadata) else hint


def _column(value: Any, schema: _Schema | None, wanted: frozenset[type]) -> Any:
    """Undo Debezium's encoding of a column, if the field's type calls for it."""
    logical = (schema.name or "").rpartition(".")[2] if schema else ""
    if isinstance(value, list) and schema and schema.items and "Decimal" in (schema.items.name or ""):
        return [_column(item, schema.items, frozenset([inspect.DecimalType])) for item in value]
    if "Decimal" in logical or isinstance(value, Decimal) or wanted & {inspect.DecimalType, inspect.FloatType}:
        return _as_wanted(_decimal(value, schema if logical == "Decimal" else None), wanted)
    if inspect.DateType in wanted and type(value) is int and logical in ("", "Date"):
        return date(1970, 1, 1) + timedelta(days=value)
    if inspect.DateType in wanted and isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\dZ", value):
        return value[:-1]  # Under time.precision.mode=isostring, even a date has a zone.
    if wanted & {inspect.DateTimeType, inspect.TimeType, inspect.TimeDeltaType} and type(value) is int:
        return _moment(value, logical)
    is_document = wanted & {inspect.DictType, inspect.ListType, inspect.DataclassType}
    return msgspec.json.decode(value) if is_document and isinstance(value, str) else value


def _as_wanted(number: Any, wanted: frozenset[type]) -> Any:
    if not isinstance(number, Decimal) or inspect.DecimalType in wanted:
        return number
    if inspect.IntType in wanted and number == number.to_integral_value():
        return int(number)
    return f"{number:f}" if inspect.StrType in wanted else number


def _decimal(value: Any, schema: _Schema | None) -> Any:
    if isinstance(value, dict) and value.keys() == {"scale", "value"}:
        return _unscale(value["value"], value["scale"])
    if isinstance(value, str) and schema:
        return _unscale(value, (schema.parameters or {}).get("scale", 0))
    if isinstance(value, str):
        try:
            return Decimal(value)
        except ArithmeticError:
            raise ValueError(f"This decimal's scale is unknown. {_KEEP_THE_SCHEMA}") from None
    return value


def _unscale(digits: str | bytes, scale: int | str) -> Decimal:
    unscaled = int.from_bytes(b64decode(digits, validate=True) if isinstance(digits, str) else digits, signed=True)
    return Decimal(f"{unscaled}E{-int(scale)}")


def _moment(ticks: int, logical: str) -> datetime | time | timedelta:
    if logical not in _TICKS_A_SECOND:
        raise ValueError(f"The unit of this time is unknown. {_KEEP_THE_SCHEMA}")
    length = timedelta(microseconds=ticks * 10**6 // _TICKS_A_SECOND[logical])
    if logical.endswith("Duration"):
        return length
    return _EPOCH + length if logical.endswith("Timestamp") else (_EPOCH + length).time()
