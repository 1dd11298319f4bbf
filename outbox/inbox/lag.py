"""How far behind Kafka the consumers are."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime

from outbox.inbox import offsets
from outbox.inbox.consumers import Consumer
from outbox.kafka import broker
from outbox.kafka.client import Client, Log, Partition
from outbox.models import MissedRange, Offset


@contextmanager
def observer() -> Iterator[Client]:
    """A client outside any group. Raises Unavailable if Kafka does not answer."""
    chosen = broker.observer_options(bootstrap_timeout_ms=2000, request_timeout_ms=2000, fetch_max_wait_ms=100)
    with broker.reachable(), closing(Client(**chosen)) as kafka:
        yield kafka


def logs(consumers: Iterable[Consumer]) -> dict[Partition, Log]:
    """Ask Kafka about every partition that these consumers read."""
    with observer() as kafka:
        return kafka.logs_of(_topics(consumers))


class KeptObserver:
    """For a caller that asks every few seconds. Connecting costs several times as much as asking."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open = ExitStack()
        self._kafka: Client | None = None

    def logs(self, consumers: Iterable[Consumer]) -> dict[Partition, Log]:
        if not self._lock.acquire(blocking=False):
            return logs(consumers)  # While Kafka is silent, callers that took turns would pile up.
        try:
            self._kafka = self._kafka or self._open.enter_context(observer())
            with broker.reachable():
                return self._kafka.logs_of(_topics(consumers))
        except BaseException:
            self._close()
            raise
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._close()

    def _close(self) -> None:
        self._kafka = None
        self._open.close()


def _topics(consumers: Iterable[Consumer]) -> set[str]:
    return {topic for consumer in consumers for topic in consumer._topics()}


def has_read_until(consumer: Consumer, topic: str, moment: datetime) -> bool:
    stored = offsets.load(consumer)
    with observer() as kafka:
        found = kafka.logs_of({topic})
        ends = kafka.offsets_since(moment, found)
    return not any(
        _unread(stored.get(partition), log._replace(end=ends[partition])) for partition, log in found.items()
    )


def unread(consumer: Consumer, logs: dict[Partition, Log]) -> int:
    """How many records of these logs the consumer has yet to read."""
    stored, topics = offsets.load(consumer), consumer._topics()
    return sum(_unread(stored.get(partition), log) for partition, log in logs.items() if partition[0] in topics)


def _unread(stored: Offset | None, log: Log) -> int:
    if stored is None or offsets.replacement(stored, log) == MissedRange.Cause.RECREATED:
        return log.end - log.start
    return max(log.end - stored.next_offset, 0)  # The log was asked first, so the consumer may be past it by now.
