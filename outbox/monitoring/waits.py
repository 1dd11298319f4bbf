"""Why a message or a job has not moved on. A server is asked only if an answer depends on it, and only once."""

from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import Any

from django.utils import timezone

from outbox.db.probes import Probe
from outbox.debezium import health
from outbox.inbox import consumers, lag
from outbox.inbox.consumers import Consumer
from outbox.jobs.declaring import tasks_of
from outbox.kafka.client import Log, Partition
from outbox.models import Heartbeat, Job, OutboxEvent, ParkedMessage
from outbox.monitoring import figures
from outbox.monitoring.words import counted, duration, no_progress
from outbox.repair import repairs


class Waits:
    def __init__(self) -> None:
        self._answers: dict[tuple[Any, ...], Probe[Any]] = {}

    def of_event(self, event: OutboxEvent) -> str:
        using = str(event._state.db)
        if event.status == OutboxEvent.Status.PROCESSED:
            return ""
        if event.status == OutboxEvent.Status.REFUSED:
            return f"Kafka has refused it. {_next_try(event.retry_at)}"
        if (self._ask(_first_refused, using, event.aggregate_id, event.aggregate_type) or 2**63) < event.sequence:
            return "Kafka has refused an earlier event of its aggregate."
        if self._kafka.problem:
            return "Kafka is unavailable."
        if (debezium := self._ask(health.check, using)) and debezium.problem:
            return f"Debezium: {debezium.problem}"
        return self._stalled(f"The relay of {using}", Heartbeat.RELAY, using) or "It waits for the relay's next poll."

    def of_unread(self, event: OutboxEvent, consumer: Consumer) -> str:
        if event.sent_at is None:
            return "It has not reached Kafka yet."
        if (logs := self._kafka.value) is None:
            return "Kafka is unavailable."
        if stalled := self._stalled_consumer(consumer.name, consumer.using):
            return stalled
        if unread := self._ask(self._unread, consumer):
            return f"The consumer is {counted(unread, 'record')} behind."
        if missing := figures.missing_topics(consumer, logs):
            return f"The consumer waits for the topic {', '.join(missing)}."
        if not figures.is_stalled(event.sent_at):
            return "It has only just been sent."
        return "The consumer has read all that Kafka holds, and has no record of this. Republish it if it is needed."

    def of_parked(self, row: ParkedMessage) -> str:
        if row.state == ParkedMessage.State.WAITING:
            return reason_for_waiting(row)
        if row.state == ParkedMessage.State.DEAD:
            return _next_try(None)
        return self._stalled_consumer(row.consumer, str(row._state.db)) or _next_try(row.retry_at)

    def of_job(self, row: Job) -> str:
        using = str(row._state.db)
        if row.due_at is None:
            return _next_try(None) if row.state == Job.State.DEAD else ""
        if row.name not in [task.name for task in tasks_of(using)]:
            return "No function of this name is declared."
        if stalled := self._stalled(f"The worker of {using}", Heartbeat.JOBS, using):
            return stalled
        if (left := row.due_at - timezone.now()).total_seconds() <= 0:
            return "It is due, and waits for a thread, its rate, its concurrency or its key's earlier job."
        if row.state == Job.State.RUNNING:
            return f"An attempt is under way, and has {duration(left)} left."
        return _next_try(row.due_at) if row.error else f"It is due in {duration(left)}."

    @cached_property
    def _kafka(self) -> Probe[dict[Partition, Log]]:
        return Probe(figures.logs_for, list(consumers.registry.values()))

    def _unread(self, consumer: Consumer) -> int:
        return lag.unread(consumer, self._kafka.value or {})

    def _stalled_consumer(self, name: str, using: str) -> str:
        return self._stalled(f"The consumer {name}", name, using)

    def _stalled(self, who: str, worker: str, using: str) -> str:
        seen_at = self._ask(figures.seen_at, worker, using)
        return f"{who} {no_progress(seen_at)}." if figures.is_stalled(seen_at) else ""

    def _ask(self, call: Callable[..., Any], *arguments: Any) -> Any:
        if (call, *arguments) not in self._answers:
            self._answers[call, *arguments] = Probe(call, *arguments)
        return self._answers[call, *arguments].value


def reason_for_waiting(row: ParkedMessage) -> str:
    if gaps := repairs.gaps(ParkedMessage.objects.using(row._state.db).filter(pk=row.pk)):
        return f"An event of its aggregate before number {gaps[0].sequence} has not arrived."
    return "An earlier message of its aggregate is parked."


def _first_refused(using: str, aggregate_id: str, aggregate_type: str) -> int | None:
    events = OutboxEvent.objects.using(using).filter(aggregate_id=aggregate_id, aggregate_type=aggregate_type)
    return events.filter(status="REFUSED").order_by("sequence").values_list("sequence", flat=True).first()


def _next_try(at: datetime | None) -> str:
    if at is None:
        return "It waits for someone to retry or discard it."
    return f"Its next attempt is in {duration(at - timezone.now())}."
