"""Messages to Avro. Ids come from the writer's own database, so publishing never waits for the registry."""

import struct
from collections.abc import Callable
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple

import fastavro
from django.core.exceptions import ImproperlyConfigured

from outbox.conf import options
from outbox.messages import as_json, upgrades
from outbox.messages.avro.schemas import derive, fingerprint
from outbox.messages.comparing import require_same, require_spared
from outbox.messages.events import BaseMessage
from outbox.models import RegisteredSchema

FRAME = struct.Struct(">bi")  # A zero byte and the schema's id.

_ids: dict[str, dict[str, int]] = {}  # By database and fingerprint.


class _Writer(NamedTuple):
    fingerprint: str
    schema: Any
    flatten: Callable[[Any], Any]
    can_change: bool


def encode(message: BaseMessage, using: str) -> bytes:
    kind: type = type(message)
    writer = _writer(kind, options().avro_package)
    body = BytesIO()
    fastavro.schemaless_writer(body, writer.schema, writer.flatten(message))
    if writer.can_change:
        body.seek(0)
        record = fastavro.schemaless_reader(body, writer.schema)
        require_same(message, as_json.convert(record, kind))
    if upgrade := message._meta.upgrade:
        record = fastavro.schemaless_reader(BytesIO(body.getvalue()), writer.schema)
        require_spared(message, as_json.convert(upgrades.apply(upgrade, record), kind))
    if writer.fingerprint not in _ids.get(using, ()):
        load_ids(using)
    if (schema_id := _ids[using].get(writer.fingerprint)) is None:
        raise ImproperlyConfigured(
            f"The database {using!r} has no id for this version of {kind.__name__}. Run `manage.py schemas register`."
        )
    return FRAME.pack(0, schema_id) + body.getvalue()


def load_ids(using: str) -> None:
    _ids[using] = dict(RegisteredSchema.objects.using(using).values_list("fingerprint", "schema_id"))


@cache
def _writer(kind: type, namespace: str) -> _Writer:
    schema, flatten, can_change = derive(kind, namespace)
    return _Writer(fingerprint(schema), fastavro.parse_schema(schema), flatten, can_change)
