"""What a status means: for each server and process, what is wrong with it, and whether that needs a person.

A process that has stalled needs one only while work waits for it.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from django.urls import NoReverseMatch, reverse
from django.utils import timezone

from outbox.conf import options
from outbox.db.probes import Probe
from outbox.errors import is_outage
from outbox.jobs.declaring import tasks_of
from outbox.jobs.status import JobStatus
from outbox.monitoring.figures import ConsumerStatus, OutboxStatus, is_stalled
from outbox.monitoring.hooks import Problem
from outbox.monitoring.status import Reader, Status
from outbox.monitoring.words import counted, duration, no_progress

HOPELESS_AFTER = timedelta(minutes=5)  # By then, a gap or a failing job is unlikely to mend by itself.
RETIRED_AFTER = timedelta(days=1)  # A project may give up `run_relay` for beat's relay.
FAR_BEHIND = 1000


class Check(NamedTuple):
    name: str
    problems: list[Problem]

    @property
    def state(self) -> str:
        return "failing" if any(it.urgent for it in self.problems) else "warning" if self.problems else "ok"


def of(status: Status) -> list[Check]:
    """Whatever lives in a database that is down has no row, since nothing is known of it."""
    outboxes = {alias: probe.value for alias, probe in status.outboxes.items() if probe.value}
    found: dict[str, Iterable[Problem]] = {f"Database {alias}": _database(status, alias) for alias in status.outboxes}
    found["Kafka"] = _server("Kafka", status.kafka.problem, "so events wait and lag is unknown")
    if status.registry:
        found["Schema registry"] = _server("The schema registry", status.registry.problem, "so consumers may pause")
    for alias, outbox in outboxes.items():
        if outbox.relay_seen_at or outbox.pending or outbox.refused:  # A project that only consumes needs no relay.
            found[f"Relay of {alias}"] = _relay(alias, outbox)
        if jobs := status.jobs[alias].value:
            found[f"Jobs of {alias}"] = _jobs(alias, outbox, jobs)
    for it in status.connectors:
        text = f"Debezium (Kafka Connect) of {it.database}: {it.problem}"
        found[f"Debezium of {it.database}"] = [Problem(text, subject="Debezium")] if it.problem else []
    for reader in status.readers:
        if inbox := reader.status.value:
            found[f"Consumer {reader.consumer.name}"] = [*_consumer(reader, inbox), *_parked(reader, inbox)]
    ours = [Check(name, list(problems)) for name, problems in found.items()]
    return ours + [Check(name, _own(name, probe)) for name, probe in status.of_the_project.items()]


def _database(status: Status, alias: str) -> list[Problem]:
    readers = [reader.status for reader in status.readers if reader.consumer.using == alias]
    debezium = status.debezium[list(status.outboxes).index(alias)]
    probes: list[Probe[Any]] = [status.outboxes[alias], status.jobs[alias], debezium, *readers]
    causes = [it.problem for it in probes if it.problem]
    return [Problem(f"The database {alias} is unavailable: {cause}", subject=alias) for cause in causes[:1]]


def _server(name: str, cause: str, effect: str) -> list[Problem]:
    return [Problem(f"{name} is unavailable, {effect} ({cause}).", subject=name)] if cause else []


def _relay(alias: str, outbox: OutboxStatus) -> Iterator[Problem]:
    relay, pending = f"The relay of {alias}", _link("outboxevent", database=alias, status__exact="PENDING")
    waiting = f"Waiting: {counted(outbox.pending, 'event')}, the oldest for {duration(outbox.oldest_pending)}."
    own = outbox.run_relay_seen_at
    if is_stalled(outbox.relay_seen_at):
        has_work = bool(outbox.oldest_pending)
        text = f"{relay} {no_progress(outbox.relay_seen_at)}. {waiting if has_work else 'No event waits.'}"
        yield Problem(text, subject=relay, url=pending, urgent=has_work)
    elif own and is_stalled(own) and timezone.now() - own < RETIRED_AFTER:
        text = f"{relay} (run_relay) {no_progress(own)}. Celery's relay is sending in its place."
        yield Problem(text, subject=relay, urgent=False)
    if not is_stalled(outbox.relay_seen_at) and outbox.oldest_pending.total_seconds() > options().stalled_after:
        hopeless = outbox.oldest_pending > HOPELESS_AFTER
        yield Problem(f"{relay} is behind. {waiting}", subject=relay, url=pending, urgent=hopeless)
    if outbox.refused:
        events, refused = (
            counted(outbox.refused, "event"),
            _link("outboxevent", database=alias, status__exact="REFUSED"),
        )
        yield Problem(f"Kafka has refused {events} of {alias}.", subject=events, url=refused)


def _jobs(alias: str, outbox: OutboxStatus, jobs: list[JobStatus]) -> Iterator[Problem]:
    declared = {name for task in tasks_of(alias) for name in (task.name, *task.was)}
    stalled = is_stalled(outbox.worker_seen_at)
    if stalled and declared:
        worker, due = f"The worker of {alias}", sum(it.due for it in jobs)
        text = f"{worker} {no_progress(outbox.worker_seen_at)}. Due: {counted(due, 'job')}."
        yield Problem(text, subject=worker, url=_link("job", database=alias, state__exact="scheduled"), urgent=due > 0)
    for it in jobs:
        where = {"database": alias, "name": it.name}
        if it.dead:
            dead = counted(it.dead, "dead job")
            text = f"{it.name} has {dead}, which someone has to retry or discard."
            yield Problem(text, subject=dead, url=_link("job", **where, state__exact="dead"))
        if it.retrying:
            failing, url = counted(it.retrying, "failing job"), _link("job", **where, progress="retrying")
            text = f"{it.name} has {failing}, first tried {duration(it.longest_failing)} ago and still being retried."
            yield Problem(text, subject=failing, url=url, urgent=it.longest_failing > HOPELESS_AFTER)
        if it.due and it.name not in declared:
            yield Problem(f"No function runs the due jobs of {it.name}.", subject=it.name, url=_link("job", **where))
        elif not stalled and it.oldest_due.total_seconds() > options().stalled_after:
            text = f"A job of {it.name} has waited {duration(it.oldest_due)} for its rate, its concurrency or a thread."
            yield Problem(text, subject=it.name, url=_link("job", **where), urgent=it.oldest_due > HOPELESS_AFTER)


def _consumer(reader: Reader, inbox: ConsumerStatus) -> Iterator[Problem]:
    consumer = f"The consumer {reader.consumer.name}"
    if replay := inbox.replay:
        how_far = (
            f"at {replay.done:,} of {counted(replay.total, 'message')}" if replay.total else "which is reading Kafka"
        )
        text = f"{consumer} is paused for a replay, {how_far}. {replay.problem}".strip()
        yield Problem(text, subject=consumer, urgent=bool(replay.problem))
    elif missing := ", ".join(reader.missing_topics):
        text = f"{consumer} waits for the topic {missing}, which Kafka does not have or does not show us."
        yield Problem(text, subject=missing, urgent=inbox.seen_at is not None or bool(reader.lag))
    elif is_stalled(inbox.seen_at):
        unread = "" if reader.lag is None else f" Unread: {counted(reader.lag, 'record')}."
        text = f"{consumer} {no_progress(inbox.seen_at)}.{unread}"
        yield Problem(text, subject=consumer, urgent=bool(reader.lag or inbox.scheduled))
    elif (reader.lag or 0) > FAR_BEHIND:
        yield Problem(f"{consumer} is {reader.lag:,} records behind.", subject=consumer, urgent=False)


def _parked(reader: Reader, inbox: ConsumerStatus) -> Iterator[Problem]:
    name = reader.consumer.name
    where = {"database": reader.consumer.using, "consumer": name}

    def has(things: str, rest: str, url: str, *, urgent: bool = True) -> Problem:
        return Problem(f"The consumer {name} has {things}{rest}.", subject=things, url=url, urgent=urgent)

    if inbox.dead:
        yield has(counted(inbox.dead, "dead letter"), ", which someone has to retry or discard", _page("dead_letters"))
    if inbox.scheduled:
        url = _link("parkedmessage", **where, state__exact="scheduled")
        yield has(counted(inbox.scheduled, "message"), " to try again", url, urgent=False)
    if inbox.behind_gaps:
        rest, url = f" behind a gap, for {duration(inbox.oldest_gap)}", _link("parkedmessage", **where, behind="gap")
        yield has(counted(inbox.behind_gaps, "message"), rest, url, urgent=inbox.oldest_gap > HOPELESS_AFTER)
    if inbox.missed_ranges:
        rest = " of records that left Kafka unread"
        yield has(counted(inbox.missed_ranges, "missed range"), rest, _link("missedrange", **where))


def _own(name: str, probe: Probe[Any]) -> list[Problem]:
    if (error := probe.error) is None:
        if isinstance(probe.value, Problem | None):
            return [probe.value] if probe.value else []
        return [Problem(f"The check of {name} has to return a Problem or None.", subject=name)]
    # The text of a project's own error may quote anything, a password too.
    cause = probe.problem if is_outage(error) else type(error).__name__
    return [Problem(f"{name} could not be checked: {cause}", subject=name)]


def _link(model: str, **filters: str) -> str:
    return _page(f"{model}_changelist", **filters)


def _page(name: str, /, **query: str) -> str:
    with suppress(NoReverseMatch, AttributeError):  # A project need not have admin, or any URLs.
        return reverse(f"admin:outbox_{name}", query=query)
    return ""
