"""How far behind Kafka the consumers are."""

from collections.abc import Iterable
from contextlib import closing

from kafka import TopicPartition

from outbox import broker
from outbox.consumers import Consumer
from outbox.inbox import offsets
from outbox.inbox.client import Client, Log, Partition
from outbox.models import MissedRange, Offset


def logs(consumers: Iterable[Consumer]) -> dict[Partition, Log]:
    """Ask Kafka about every partition that these consumers read. Raises Unavailable if it does not answer."""
    topics = {topic for consumer in consumers for topic in broker.topics_of(consumer)}
    client_options = broker.observer_options(bootstrap_timeout_ms=2000, request_timeout_ms=2000, fetch_max_wait_ms=100)
    with broker.reachable(), closing(Client(**client_options)) as kafka:
        existing = topics & kafka.topics()
        return kafka.logs([TopicPartition(t, n) for t in existing for n in kafka.partitions_for_topic(t)])


def unread(consumer: Consumer, logs: dict[Partition, Log]) -> int:
    """How many records of these logs the consumer has yet to read."""
    stored, topics = offsets.load(consumer), broker.topics_of(consumer)
    return sum(_unread(stored.get(partition), log) for partition, log in logs.items() if partition[0] in topics)


def _unread(stored: Offset | None, log: Log) -> int:
    if stored is None or offsets.replacement(stored, log) == MissedRange.Cause.RECREATED:
        return log.end - log.start
    return max(log.end - stored.next_offset, 0)  # The log was asked first, so the consumer may be past it by now.
