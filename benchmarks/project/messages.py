"""What the peers in Python send, and the producer that they send it with."""

import gc
from collections.abc import Iterator
from functools import cache
from uuid import uuid4

from kafka import KafkaProducer

from benchmarks.work import AGGREGATES
from outbox.kafka import broker
from outbox.models import OutboxEvent
from outbox.relay.producers import BATCH_BYTES

Message = tuple[str, bytes, bytes, list[tuple[str, bytes]]]  # In the order of the arguments of `send`.


@cache
def producer(linger_ms: int) -> KafkaProducer:
    """Tuned as the relay's is, down to the garbage collector."""
    gc.freeze()
    gc.set_threshold(50_000)
    options = {"acks": "all", "batch_size": BATCH_BYTES, "linger_ms": linger_ms, "metrics_enabled": False}
    return KafkaProducer(**broker.client_options(enable_idempotence=False, **options))


def message(row: OutboxEvent, **changes: str) -> Message:
    headers = [(name, value.encode()) for name, value in (row.headers() | changes).items()]
    return broker.topic(row.aggregate_type), row.value() or b"", row.aggregate_id.encode(), headers


def backlog(size: int) -> Iterator[Message]:
    """The same messages as a relay makes of a backlog of this size."""
    firsts = list(OutboxEvent.objects.filter(sequence=1))
    for sequence in range(1, size // AGGREGATES + 1):
        for row in firsts:
            yield message(row, ce_id=str(uuid4()), ce_sequence=f"{sequence:020}")
