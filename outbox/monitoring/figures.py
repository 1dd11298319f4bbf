"""The state of an outbox and of a consumer, for consoles and metrics. Cheap however long the history."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, Max, Min, Sum
from django.utils import timezone

from outbox.conf import options
from outbox.inbox import lag
from outbox.inbox.consumers import Consumer
from outbox.inbox.replay import control as replays
from outbox.kafka import broker
from outbox.kafka.client import Log, Partition
from outbox.models import Heartbeat, MissedRange, OutboxEvent, ParkedMessage, Replay, SkipCount
from outbox.monitoring.words import no_progress
from outbox.relay.queries import oldest_sendable_age

MAX_COUNT = 100_000  # A longer backlog is reported as this; its age tells how bad it is.


@dataclass(frozen=True)
class OutboxStatus:
    pending: int
    oldest_pending: timedelta  # Of the events that a relay could send, so not those behind a refused one.
    refused: int
    relay_seen_at: datetime | None
    run_relay_seen_at: datetime | None
    worker_seen_at: datetime | None

    @property
    def is_capped(self) -> bool:
        return self.pending >= MAX_COUNT


@dataclass(frozen=True)
class ReplayStatus:
    done: int
    total: int  # 0 until Kafka has been read.
    problem: str


@dataclass(frozen=True)
class ConsumerStatus:
    scheduled: int
    waiting: int
    dead: int
    behind_gaps: int  # Some of those that are waiting.
    oldest_gap: timedelta
    missed_ranges: int
    of_unknown_types: int  # Skipped messages, of the types that have been seen in the last day.
    seen_at: datetime | None
    replay: ReplayStatus | None  # Of one that is unfinished.


def of_outbox(using: str) -> OutboxStatus:
    events = OutboxEvent.objects.using(using)
    return OutboxStatus(
        pending=events.filter(status=OutboxEvent.Status.PENDING).order_by("shard")[:MAX_COUNT].count(),
        oldest_pending=oldest_sendable_age(using),
        refused=events.filter(status=OutboxEvent.Status.REFUSED).count(),
        relay_seen_at=seen_at(Heartbeat.RELAY, using),
        run_relay_seen_at=seen_at(Heartbeat.RUN_RELAY, using),
        worker_seen_at=seen_at(Heartbeat.JOBS, using),
    )


def of_consumer(consumer: Consumer) -> ConsumerStatus:
    parked = ParkedMessage.objects.using(consumer.using).filter(consumer=consumer.name)
    counts = dict(parked.values_list("state").annotate(Count("pk")))
    gaps = parked.behind_gaps().aggregate(count=Count("pk"), since=Min("parked_at"))
    unknown = SkipCount.objects.using(consumer.using).filter(
        consumer=consumer.name, reason=SkipCount.Reason.UNKNOWN_TYPE, last_at__gt=timezone.now() - timedelta(days=1)
    )
    return ConsumerStatus(
        scheduled=counts.get(ParkedMessage.State.SCHEDULED, 0),
        waiting=counts.get(ParkedMessage.State.WAITING, 0),
        dead=counts.get(ParkedMessage.State.DEAD, 0),
        behind_gaps=gaps["count"],
        oldest_gap=timezone.now() - gaps["since"] if gaps["since"] else timedelta(0),
        missed_ranges=MissedRange.objects.using(consumer.using).filter(consumer=consumer.name).count(),
        of_unknown_types=unknown.aggregate(total=Sum("messages", default=0))["total"],
        seen_at=seen_at(consumer.name, consumer.using),
        replay=_of_replay(consumer),
    )


def _of_replay(consumer: Consumer) -> ReplayStatus | None:
    if not (replay := replays.of(consumer).exclude(state=Replay.State.FINISHED).first()):
        return None
    stalled = f"It {no_progress(replay.progressed_at)}." if is_stalled(replay.progressed_at) else ""
    return ReplayStatus(replay.done, replay.total, replay.error or stalled)


def logs_for(consumers: list[Consumer]) -> dict[Partition, Log]:
    """Raises Unavailable if Kafka is down, also for a project that only publishes."""
    if consumers:
        return lag.logs(consumers)
    broker.ping()
    return {}


def missing_topics(consumer: Consumer, logs: dict[Partition, Log]) -> list[str]:
    """Kafka also hides a topic that the client may not describe."""
    return sorted(set(consumer._topics()) - {topic for topic, _ in logs})


def seen_at(worker: str, using: str) -> datetime | None:
    at: datetime | None = Heartbeat.objects.using(using).filter(worker=worker).aggregate(at=Max("at"))["at"]
    return at


def is_stalled(last_seen: datetime | None) -> bool:
    return last_seen is None or (timezone.now() - last_seen).total_seconds() > options().stalled_after
