"""Messages to Avro. Ids come from the writer's own database, so publishing never waits for the registry."""

import struct
from collections.abc import Callable
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple

import fastavro
from django.core.exceptions import ImproperlyConfigured

from outbox.avro.schemas import derive, fingerprint
from outbox.conf import options
from outbox.events import BaseMessage
from outbox.models import RegisteredSchema

FRAME = struct.Struct(">bi")  # A zero byte and the schema's id.

_ids: dict[str, dict[str, int]] = {}  # By database and fingerprint.


class _Writer(NamedTuple):
    fingerprint: str
    schema: Any
    flatten: Callable[[Any], Any]


def encode(message: BaseMessage, using: str) -> bytes:
    kind: type = type(message)
    writer = _writer(kind, options().avro_package)
    record = writer.flatten(message)
    if writer.fingerprint not in _ids.get(using, ()):
        load_ids(using)
    if (schema_id := _ids[using].get(writer.fingerprint)) is None:
        raise ImproperlyConfigured(
            f"The database {using!r} has no id for this version of {kind.__name__}. Run `manage.py schemas register`."
        )
    output = BytesIO()
    output.write(FRAME.pack(0, schema_id))
    fastavro.schemaless_writer(output, writer.schema, record)
    return output.getvalue()


def load_ids(using: str) -> None:
    _ids[using] = dict(RegisteredSchema.objects.using(using).values_list("fingerprint", "schema_id"))


@cache
def _writer(kind: type, namespace: str) -> _Writer:
    schema, flatten = derive(kind, namespace)
    return _Writer(fingerprint(schema), fastavro.parse_schema(schema), flatten)
