"""What one database says. No query here reads a table's history."""

import math
from collections.abc import Iterator, Mapping
from datetime import datetime

from django.utils import timezone

from outbox.debezium import health
from outbox.inbox.consumers import Consumer
from outbox.jobs import status as job_status
from outbox.jobs.declaring import tasks_of
from outbox.models import Heartbeat, SkipCount
from outbox.monitoring import figures
from outbox.monitoring.catalogue import Reading
from outbox.monitoring.hooks import Gauge


def of_outbox(alias: str) -> Iterator[Reading]:
    outbox, labels = figures.of_outbox(alias), {"database": alias}
    yield Reading("outbox_pending_events", outbox.pending, labels)
    yield Reading("outbox_oldest_pending_seconds", outbox.oldest_pending.total_seconds(), labels)
    yield Reading("outbox_refused_events", outbox.refused, labels)
    yield Reading("relay_progress_age_seconds", _age(outbox.relay_seen_at), labels)
    # A series for each host. A sum would fall when a retired host's row is deleted, and rate() would see a surge.
    for beat in Heartbeat.objects.using(alias).filter(worker=Heartbeat.RELAY):
        yield Reading("relay_sent_events", beat.events, labels | {"host": beat.host})
        yield Reading("relay_refusals", beat.failures, labels | {"host": beat.host})
    if report := health.check(alias):
        yield Reading("debezium_healthy", not report.problem, labels)
        yield Reading("debezium_connector_state", 1, labels | {"state": report.connector_state.lower()})
        yield Reading("debezium_retained_wal_bytes", report.retained_bytes, labels)


def of_consumer(consumer: Consumer) -> Iterator[Reading]:
    inbox, labels = figures.of_consumer(consumer), {"consumer": consumer.name}
    yield Reading("consumer_retrying_messages", inbox.scheduled, labels)
    yield Reading("consumer_waiting_messages", inbox.waiting, labels)
    yield Reading("consumer_dead_letters", inbox.dead, labels)
    yield Reading("consumer_gap_messages", inbox.behind_gaps, labels)
    yield Reading("consumer_oldest_gap_seconds", inbox.oldest_gap.total_seconds(), labels)
    yield Reading("consumer_missed_ranges", inbox.missed_ranges, labels)
    yield Reading(
        "consumer_replay_remaining_messages", inbox.replay.total - inbox.replay.done if inbox.replay else 0, labels
    )
    yield Reading("consumer_progress_age_seconds", _age(inbox.seen_at), labels)
    for beat in Heartbeat.objects.using(consumer.using).filter(worker=consumer.name):
        yield Reading("consumer_read_messages", beat.events, labels | {"host": beat.host})
        yield Reading("consumer_failed_attempts", beat.failures, labels | {"host": beat.host})
    for count in SkipCount.objects.using(consumer.using).filter(consumer=consumer.name):
        kind = {name: getattr(count, name) for name in ("aggregate_type", "event_type", "reason")}
        yield Reading("consumer_skipped_messages", count.messages, labels | kind)


def of_jobs(alias: str) -> Iterator[Reading]:
    if tasks_of(alias):
        yield Reading("worker_progress_age_seconds", _age(figures.seen_at(Heartbeat.JOBS, alias)), {"database": alias})
    for jobs in job_status.of_database(alias):
        labels = {"database": alias, "name": jobs.name}
        yield Reading("jobs_due", jobs.due, labels)
        yield Reading("jobs_oldest_due_seconds", jobs.oldest_due.total_seconds(), labels)
        yield Reading("jobs_running", jobs.running, labels)
        yield Reading("jobs_retrying", jobs.retrying, labels)
        yield Reading("jobs_dead", jobs.dead, labels)


def of_gauge(gauge: Gauge) -> list[Reading]:
    found = gauge.read()
    if isinstance(found, Mapping) != bool(gauge.label):
        raise TypeError(f"The gauge {gauge.name} returns a dict if it has a label=, and otherwise a number.")
    if isinstance(found, Mapping):
        return [Reading(gauge.name, float(value), {gauge.label: str(key)}) for key, value in found.items()]
    return [Reading(gauge.name, float(found), {})]


def _age(moment: datetime | None) -> float:
    return max((timezone.now() - moment).total_seconds(), 0) if moment else math.inf
