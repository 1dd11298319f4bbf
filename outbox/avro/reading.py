"""Avro to plain values, by the schema of whoever wrote it."""

import json
from decimal import Decimal
from functools import cache
from io import BytesIO
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS

from outbox.avro import registry
from outbox.avro.writing import FRAME
from outbox.conf import options


def read(payload: bytes, name: str | None = None) -> Any:
    """Raise ValueError unless the payload is one whole record of this name, and Unavailable if nobody can tell now."""
    if len(payload) < FRAME.size:
        raise ValueError("it is too short for Confluent's framing")
    magic, schema_id = FRAME.unpack_from(payload)
    if magic or schema_id < 0:
        raise ValueError("it is not in Confluent's framing")
    try:
        written_name, schema = _writers_schema(options().schema_registry_url, schema_id)
    except registry.NotFound:
        registry.require_access(options().schema_registry_url, name or "")
        raise
    if name and name != written_name:
        raise ValueError(f"schema {schema_id} is that of {written_name}")
    source = BytesIO(payload)
    source.seek(FRAME.size)
    try:
        record = fastavro.schemaless_reader(source, schema)
    except Exception as error:  # Garbage raises anything from EOFError to OverflowError.
        raise ValueError(f"it does not follow schema {schema_id}: {error!r}") from error
    if source.tell() != len(payload):
        raise ValueError(f"it goes on after the end of schema {schema_id}")
    return record


@cache
def _writers_schema(url: str, schema_id: int) -> tuple[str, Any]:
    text = registry.fetch(url, schema_id)
    try:
        schema = json.loads(text, object_hook=_with_exact_decimals)
        return schema["name"].rpartition(".")[2], fastavro.parse_schema(schema)
    except Exception as error:
        raise ValueError(f"schema {schema_id} is not that of an Avro record: {error!r}") from error


def _with_exact_decimals(node: dict[str, Any]) -> dict[str, Any]:
    return node | {"logicalType": "outbox-decimal"} if node.get("logicalType") == "decimal" else node


def _read_decimal(raw: bytes, schema: Any, _: object) -> Decimal:
    # fastavro's own reader rounds what exceeds the precision, and takes minutes over a megabyte of digits.
    unscaled = int.from_bytes(raw, signed=True)
    if abs(unscaled) >= 10 ** schema["precision"]:
        raise ValueError(f"a decimal has more than {schema['precision']} digits")
    return Decimal(f"{unscaled}E-{schema.get('scale', 0)}")


LOGICAL_READERS["bytes-outbox-decimal"] = LOGICAL_READERS["fixed-outbox-decimal"] = _read_decimal
