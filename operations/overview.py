"""Every service's state at a glance. Each server is asked by itself, so one that is down hides only its own part."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from operations import pipeline, status, throughput
from orders.models import STUCK, Clock, Order
from outbox import broker, consumers
from outbox.conf import databases
from outbox.consumers import Consumer
from outbox.debezium import health
from outbox.inbox import lag
from outbox.inbox.client import Log, Partition
from outbox.jobs import status as job_status
from outbox.probes import Probe

QUIET = timedelta(seconds=30)  # An idle worker still reports its passes, so one that is quiet for longer has stalled.


@dataclass(frozen=True)
class Outbox:
    status: status.OutboxStatus
    sent: throughput.Throughput

    @property
    def late(self) -> bool:
        return self.status.oldest_pending > pipeline.TOLERANCE

    @property
    def capped(self) -> bool:
        return self.status.pending >= status.MAX_COUNT


@dataclass(frozen=True)
class Reader:
    consumer: Consumer
    status: Probe[status.ConsumerStatus]
    lag_by_topic: Probe[dict[str, int] | None]
    kafka: Probe[dict[Partition, Log]]

    @property
    def missing_topics(self) -> list[str]:
        return [] if self.kafka.value is None else status.missing_topics(self.consumer, self.kafka.value)

    @property
    def lag(self) -> int | None:
        by_topic = self.lag_by_topic.value
        return None if by_topic is None else sum(by_topic.values())


class Overview:
    def __init__(self) -> None:
        reading = [consumer for _, consumer in sorted(consumers.registry.items()) if consumer.using in databases()]
        self.stalled_before: datetime = timezone.now() - QUIET
        self.tolerance = pipeline.TOLERANCE
        self.kafka = Probe(lag.logs, reading)
        self.deadlines = Probe(_why_deadlines_stand_still)
        self.stuck_orders = Probe(Order.objects.filter(STUCK)[: status.MAX_COUNT].count)
        self.outboxes = {alias: Probe(_outbox, alias) for alias in databases()}
        self.jobs = {alias: Probe(job_status.of_database, alias) for alias in databases()}
        self.debezium = [Probe(health.check, alias) for alias in databases()]
        self.readers = [
            Reader(c, Probe(status.of_consumer, c), Probe(_lag, c, self.kafka), self.kafka) for c in reading
        ]

    @property
    def connectors(self) -> list[health.Health]:
        return [probe.value for probe in self.debezium if probe.value]

    @property
    def dead_jobs(self) -> int:
        return sum(jobs.dead for probe in self.jobs.values() for jobs in probe.value or ())

    @property
    def dead_letters(self) -> int:
        return sum(reader.status.value.dead for reader in self.readers if reader.status.value)


def _outbox(using: str) -> Outbox:
    return Outbox(status.of_outbox(using), throughput.of_outbox(using))


def _lag(consumer: Consumer, kafka: Probe[dict[Partition, Log]]) -> dict[str, int] | None:
    if (logs := kafka.value) is None:
        return None
    return {
        topic: lag.unread(consumer, {partition: log for partition, log in logs.items() if partition[0] == topic})
        for topic in broker.topics_of(consumer)
    }


def _why_deadlines_stand_still() -> str | None:
    if reason := pipeline.hold_up():
        return reason
    lately = timezone.now() - QUIET
    waiting = Order.objects.filter(due__isnull=False).order_by("due").first()
    if waiting and waiting.created_at < lately and not Clock.objects.filter(ticked_at__gt=lately).exists():
        return "beat or the worker is not running their clock"
    return None
