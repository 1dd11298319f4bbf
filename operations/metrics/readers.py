"""What one database says. No query here reads a table's history."""

import math
from collections.abc import Iterator
from datetime import datetime

from django.db import connections, transaction
from django.utils import timezone

from operations import status
from operations.metrics.catalogue import Reading
from orders.models import STUCK, CancelReason, Order, Status
from outbox import consumers
from outbox.consumers import Consumer
from outbox.debezium import health
from outbox.jobs import status as job_status
from outbox.models import Heartbeat, Job, SkipCount
from payments.jobs import settle
from payments.models import Payment
from payments.services import unattended_for

_RECENT_OUTCOMES = """
    SELECT outcome, count(*) FROM (
        SELECT coalesce(nullif(cancel_reason, ''), status) AS outcome FROM orders_order
        WHERE created_at > now() - interval '1 hour' ORDER BY created_at DESC LIMIT %s
    ) recent GROUP BY outcome
"""


def of_database(alias: str) -> list[Reading]:
    with transaction.atomic(using=alias), connections[alias].cursor() as sql:
        sql.execute("SET LOCAL statement_timeout = '3s'")  # Or scrapes would pile up behind a locked table.
        readings = [*_outbox(alias), *_totals(alias), *_skips(alias), *_debezium(alias), *_jobs(alias)]
        for consumer in consumers_of(alias):
            readings += _consumer(consumer)
        if alias in _BUSINESS:
            readings += _BUSINESS[alias]()
    return readings


def consumers_of(alias: str) -> list[Consumer]:
    return [consumer for consumer in consumers.registry.values() if consumer.using == alias]


def _outbox(alias: str) -> Iterator[Reading]:
    outbox, labels = status.of_outbox(alias), {"database": alias}
    yield Reading("outbox_pending_events", outbox.pending, labels)
    yield Reading("outbox_oldest_pending_seconds", outbox.oldest_pending.total_seconds(), labels)
    yield Reading("outbox_refused_events", outbox.refused, labels)
    yield Reading("relay_progress_age_seconds", _age(outbox.relay_seen_at), labels)


def _debezium(alias: str) -> Iterator[Reading]:
    if report := health.check(alias):
        labels = {"database": alias}
        yield Reading("debezium_healthy", not report.problem, labels)
        yield Reading("debezium_connector_state", 1, labels | {"state": report.connector_state.lower()})
        yield Reading("debezium_retained_wal_bytes", report.retained_bytes, labels)


def _consumer(consumer: Consumer) -> Iterator[Reading]:
    inbox, labels = status.of_consumer(consumer), {"consumer": consumer.name}
    yield Reading("consumer_retrying_messages", inbox.scheduled, labels)
    yield Reading("consumer_waiting_messages", inbox.waiting, labels)
    yield Reading("consumer_dead_letters", inbox.dead, labels)
    yield Reading("consumer_gap_messages", inbox.behind_gaps, labels)
    yield Reading("consumer_oldest_gap_seconds", inbox.oldest_gap.total_seconds(), labels)
    yield Reading("consumer_missed_ranges", inbox.missed_ranges, labels)
    yield Reading("consumer_progress_age_seconds", _age(inbox.seen_at), labels)


def _jobs(alias: str) -> Iterator[Reading]:
    for jobs in job_status.of_database(alias):
        labels = {"database": alias, "name": jobs.name}
        yield Reading("jobs_due", jobs.due, labels)
        yield Reading("jobs_oldest_due_seconds", jobs.oldest_due.total_seconds(), labels)
        yield Reading("jobs_running", jobs.running, labels)
        yield Reading("jobs_retrying", jobs.retrying, labels)
        yield Reading("jobs_dead", jobs.dead, labels)


def _totals(alias: str) -> Iterator[Reading]:
    # A series for each host. A sum would fall when a retired host's row is deleted, and rate() would see a surge.
    for beat in Heartbeat.objects.using(alias):
        if beat.worker == Heartbeat.RELAY:
            labels = {"database": alias, "host": beat.host}
            yield Reading("relay_sent_events", beat.events, labels)
            yield Reading("relay_refusals", beat.failures, labels)
        else:
            labels = {"consumer": beat.worker, "host": beat.host}
            yield Reading("consumer_read_messages", beat.events, labels)
            yield Reading("consumer_failed_attempts", beat.failures, labels)


def _skips(alias: str) -> Iterator[Reading]:
    for count in SkipCount.objects.using(alias):
        labels = {name: getattr(count, name) for name in ("consumer", "aggregate_type", "event_type", "reason")}
        yield Reading("consumer_skipped_messages", count.messages, labels)


def _orders() -> Iterator[Reading]:
    with connections["orders"].cursor() as sql:
        sql.execute(_RECENT_OUTCOMES, [status.MAX_COUNT])
        counts = dict(sql.fetchall())
    for outcome in (*Status.values, *CancelReason.values):
        if outcome != Status.CANCELLED:
            yield Reading("recent_orders", counts.get(outcome, 0), {"outcome": outcome})
    waiting = Order.objects.filter(due__isnull=False, status=Status.PENDING)
    yield Reading("pending_orders", waiting[: status.MAX_COUNT].count(), {})
    yield Reading("unanswered_compensations", Order.objects.filter(STUCK)[: status.MAX_COUNT].count(), {})


def _payments() -> Iterator[Reading]:
    yield Reading("payments_unattended_seconds", unattended_for().total_seconds(), {})
    jobs = Job.objects.using("payments").filter(name=settle.name).retrying()
    failing = (rows.filter(failures__gte=2)[: status.MAX_COUNT].count() for rows in (jobs, Payment.left_behind()))
    yield Reading("payments_failing", sum(failing), {})


_BUSINESS = {"orders": _orders, "payments": _payments}


def _age(moment: datetime | None) -> float:
    return max((timezone.now() - moment).total_seconds(), 0) if moment else math.inf
