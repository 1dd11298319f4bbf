"""Warnings about settings that are valid and do nothing. They stop no process."""

from collections.abc import Iterator
from importlib.util import find_spec

from django.core.checks import Warning

from outbox import broker
from outbox.conf import Options, databases, withheld_databases

_DEFAULTS = Options()
# The relay's guarantees rest on these. librdkafka has two names for some.
_FIXED_PROPERTIES = {
    "acks",
    "request.required.acks",
    "partitioner",
    "enable.idempotence",
    "delivery.timeout.ms",
    "message.timeout.ms",
}


def check_unused(chosen: Options) -> Iterator[Warning]:
    for setting, reason, hint in (*_relay(chosen), *_debezium(chosen), *_messages(chosen)):
        yield Warning(f"{setting} has no effect: {reason}.", hint=f"{hint}.", id="outbox.W020")


def _relay(chosen: Options) -> Iterator[tuple[str, str, str]]:
    if chosen.relay == "debezium":
        for name in ("publisher", "confluent_options", "relay_batch_size"):
            if getattr(chosen, name) != getattr(_DEFAULTS, name):
                hint = "Remove it. The connector's properties go in OUTBOX['DEBEZIUM']['OVERRIDES']"
                yield f"OUTBOX[{name.upper()!r}]", "Debezium sends the events", hint
    elif chosen.publisher == "confluent-kafka":
        for name in sorted(_FIXED_PROPERTIES & chosen.confluent_options.keys()):
            yield f"OUTBOX['CONFLUENT_OPTIONS'][{name!r}]", "the relay sets it itself", "Remove it"
    elif chosen.confluent_options:
        hint = "Set OUTBOX['PUBLISHER'] to 'confluent-kafka', or remove it"
        yield "OUTBOX['CONFLUENT_OPTIONS']", "the publisher is kafka-python", hint


def _debezium(chosen: Options) -> Iterator[tuple[str, str, str]]:
    if chosen.relay == "debezium":
        for capture in chosen.debezium.captures:
            if capture.database not in (*databases(), *withheld_databases()):
                reason = f"the database {capture.database!r} has no outbox, and so no connector"
                yield f"The capture of {capture.table!r}", reason, f"Set its 'DATABASE' to one of {databases()}"
    # A project that has Connect's address may be changing over, and `manage.py debezium` works in either mode.
    elif not chosen.debezium.connect_url:
        for name in ("user", "password", "database_host", "database_port", "overrides"):
            if getattr(chosen.debezium, name) != getattr(_DEFAULTS.debezium, name):
                hint = "Set OUTBOX['RELAY'] to 'debezium', or remove it"
                yield f"OUTBOX['DEBEZIUM'][{name.upper()!r}]", "the relay is the polling one", hint


def _messages(chosen: Options) -> Iterator[tuple[str, str, str]]:
    if chosen.avro_package and not _exists(chosen.avro_package):
        reason = f"there is no package {chosen.avro_package!r}, so every message is sent as JSON"
        yield "OUTBOX['AVRO_PACKAGE']", reason, "Give the dotted name of the package that defines the messages"
    if not chosen.avro_package and chosen.schema_compatibility != _DEFAULTS.schema_compatibility:
        yield "OUTBOX['SCHEMA_COMPATIBILITY']", "no schema is registered", "Set OUTBOX['AVRO_PACKAGE'], or remove it"
    if chosen.max_payload_bytes > (most := broker.MAX_RECORD_BYTES - broker.ENVELOPE_BYTES):
        reason = "no consumer could fetch such a record"
        yield f"OUTBOX['MAX_PAYLOAD_BYTES'] above {most:,}", reason, "Lower it, so that publish() refuses such an event"


def _exists(package: str) -> bool:
    try:
        return find_spec(package) is not None
    except ImportError:
        return False
