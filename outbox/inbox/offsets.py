"""Offsets live in the consumer's database, where they commit together with the handlers' writes."""

import logging
from collections.abc import Iterable

from django.db import connections

from outbox.consumers import Consumer
from outbox.inbox.client import Log, Partition
from outbox.models import MissedRange, Offset
from outbox.transactions import watched_transaction

logger = logging.getLogger(__name__)

Positions = dict[Partition, int]

_ADVANCE = """
    UPDATE outbox_offset SET next_offset = moved.target
    FROM unnest(%s::text[], %s::int[], %s::bigint[], %s::bigint[]) AS moved (topic, partition, expected, target)
    WHERE (consumer, outbox_offset.topic, outbox_offset.partition, next_offset)
        = (%s, moved.topic, moved.partition, moved.expected)
"""


class Fenced(Exception):
    """Another process has moved the offset, so this one has lost the partition or is out of date."""


def advance(consumer: Consumer, positions: Positions, targets: Positions) -> None:
    """Lock and move the offsets, provided that they are still where this process last saw them."""
    rows = [(*partition, positions[partition], target) for partition, target in sorted(targets.items())]
    with connections[consumer.using].cursor() as sql:
        sql.execute(_ADVANCE, [*map(list, zip(*rows, strict=True)), consumer.name])
        if sql.rowcount != len(targets):
            raise Fenced


def load(consumer: Consumer) -> dict[Partition, Offset]:
    rows = Offset.objects.using(consumer.using).filter(consumer=consumer.name)
    return {(row.topic, row.partition): row for row in rows}


def start(consumer: Consumer, logs: dict[Partition, Log], known: Iterable[Partition]) -> None:
    """Store a first offset for each of these partitions that has none."""
    known_topics = {topic for topic, _ in known}
    rows = []
    for (topic, partition), log in sorted(logs.items()):
        # A partition that is added later is read whole, even by a consumer that began at the latest.
        at_end = consumer.start == "latest" and topic not in known_topics
        first = log.end if at_end else log.start
        rows.append(
            Offset(consumer=consumer.name, topic=topic, partition=partition, topic_id=log.topic_id, next_offset=first)
        )
    Offset.objects.using(consumer.using).bulk_create(rows, ignore_conflicts=True)


def reconcile(consumer: Consumer, stored: Offset, log: Log) -> int:
    """Return where to read on, having first mended an offset that no longer fits its log.

    `stored` must have been read before `log`, or an offset that has moved since would seem to be past the end.
    """
    recreated = bool(stored.topic_id and log.topic_id) and stored.topic_id != log.topic_id
    if not recreated and log.start <= stored.next_offset <= log.end:
        return stored.next_offset
    with watched_transaction(consumer.using):
        unchanged = Offset.objects.using(consumer.using).filter(pk=stored.pk, next_offset=stored.next_offset)
        if not unchanged.update(next_offset=log.start, topic_id=log.topic_id):
            raise Fenced
        if recreated or stored.next_offset > log.end:
            logger.warning("%s belongs to a log that has been replaced. Reading the new one from its start", stored)
        else:
            missed = MissedRange.objects.using(consumer.using).create(
                consumer=consumer.name,
                topic=stored.topic,
                partition=stored.partition,
                first_offset=stored.next_offset,
                last_offset=log.start - 1,
            )
            logger.error("%s, which Kafka has deleted. Recover them with manage.py republish", missed)
    return log.start
