"""Every message about one order, from every service's database, nested by cause."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from uuid import UUID

from django.utils import timezone

from outbox import consumers
from outbox.admin.base import url_of
from outbox.conf import databases
from outbox.models import Job, OutboxEvent, ParkedMessage, ProcessedEvent
from outbox.probes import Probe

Outcome = ProcessedEvent.Outcome


@dataclass
class Span:
    """From a message's writing to its sending, from there to one consumer's handling, or a job's life.

    An open one has no end.
    """

    name: str
    state: str
    start: datetime
    end: datetime | None = None
    attempts: int = 0
    url: str = ""
    error: str = ""
    is_job: bool = False


@dataclass
class Entry:
    id: str
    cause: str
    producer: str
    sending: Span
    handlings: list[Span] = field(default_factory=list)
    depth: int = 0


@dataclass(frozen=True)
class Bar:
    span: Span
    entry: Entry
    began: timedelta  # Both since the first message was written.
    ended: timedelta | None
    left: float  # Both in percent.
    width: float


class Timeline:
    def __init__(self, order_id: UUID) -> None:
        outboxes = {alias: Probe(_events, alias, str(order_id)) for alias in databases()}
        events = [event for probe in outboxes.values() for event in probe.value or ()]
        ids = [str(event.id) for event in events]
        inboxes = {a: Probe(_receipts, a, str(order_id), ids) for a, probe in outboxes.items() if not probe.problem}
        self.problems = {a: problem for a in outboxes if (problem := outboxes[a].problem or inboxes[a].problem)}
        receipts: dict[str, dict[str, ProcessedEvent | ParkedMessage]] = defaultdict(dict)
        jobs: dict[str, list[Span]] = defaultdict(list)
        for probe in inboxes.values():
            for receipt in probe.value or ():
                if isinstance(receipt, Job):
                    jobs[receipt.causation_id].append(_job(receipt))
                else:
                    receipts[receipt.event_id][receipt.consumer] = receipt
        entries = [self._entry(event, receipts.pop(str(event.id), {})) for event in events]
        for entry in entries:
            entry.handlings += jobs[entry.id]
        # What is left is parked, and its event has left the outbox or never was in one.
        entries += [
            _stray(row) for rows in receipts.values() for row in rows.values() if isinstance(row, ParkedMessage)
        ]
        self.entries = list(_nested(entries))

    def bars(self) -> list[Bar]:
        spans = [(span, entry) for entry in self.entries for span in (entry.sending, *entry.handlings)]
        if not spans:
            return []
        now = timezone.now()
        first = min(span.start for span, _ in spans)
        whole = max(max(span.end or now for span, _ in spans) - first, timedelta(milliseconds=1))
        return [
            Bar(
                span,
                entry,
                began=span.start - first,
                ended=span.end - first if span.end else None,
                left=100 * (span.start - first) / whole,
                width=100 * ((span.end or now) - span.start) / whole,
            )
            for span, entry in spans
        ]

    def _entry(self, event: OutboxEvent, receipts: dict[str, ProcessedEvent | ParkedMessage]) -> Entry:
        state = "sent" if event.status == OutboxEvent.Status.PROCESSED else event.status.lower()
        state = "discarded" if event.discarded else state
        sending = Span(event.event_type, state, event.created_at, event.sent_at, event.attempts, url_of(event))
        entry = Entry(str(event.id), event.causation_id, event._state.db or "", sending)
        key, since = (event.stream, event.event_type), event.sent_at or event.created_at
        wanted = {name: c for name, c in consumers.registry.items() if key in c._handlers}
        for name in sorted({*wanted, *receipts}):
            match receipts.get(name):
                case ParkedMessage() as row:
                    entry.handlings.append(_parked(row, since))
                case ProcessedEvent() as done if name in wanted or done.outcome != Outcome.IGNORED:
                    attempts = done.failures + (done.outcome == Outcome.APPLIED)
                    # A consumer can finish before the relay has noted the broker's acknowledgement.
                    start = min(since, done.handled_at)
                    entry.handlings.append(Span(name, done.outcome, start, done.handled_at, attempts))
                case None:
                    unknown = wanted[name].using in self.problems or wanted[name].using not in databases()
                    entry.handlings.append(Span(name, "unknown" if unknown else "unread", since))
        return entry


def _events(using: str, key: str) -> list[OutboxEvent]:
    return list(OutboxEvent.objects.using(using).filter(aggregate_id=key).defer("payload"))


def _receipts(using: str, key: str, event_ids: list[str]) -> list[ProcessedEvent | ParkedMessage | Job]:
    # Parked ones first: a message that moves on between the two queries is then seen twice, rather than never.
    parked = list(ParkedMessage.objects.using(using).filter(aggregate_id=key).defer("value", "traceback"))
    jobs = Job.objects.using(using).filter(causation_id__in=event_ids).defer("arguments", "traceback").order_by("pk")
    return [*parked, *ProcessedEvent.objects.using(using).filter(event_id__in=event_ids), *jobs]


def _job(row: Job) -> Span:
    is_done = row.state == Job.State.DONE
    name, error = f"job {row.name.rpartition('.')[2]}", "" if is_done else row.error.partition("\n")[0]
    return Span(name, row.state, row.created_at, row.ended_at, row.failures + is_done, url_of(row), error, is_job=True)


def _parked(row: ParkedMessage, since: datetime) -> Span:
    return Span(row.consumer, row.state, since, None, row.attempts, url_of(row), row.error.partition("\n")[0])


def _stray(row: ParkedMessage) -> Entry:
    sending = Span(row.event_type, "not in an outbox", row.parked_at, row.parked_at)
    return Entry(row.event_id, "", "", sending, [_parked(row, row.parked_at)])


def _nested(entries: list[Entry]) -> Iterator[Entry]:
    ids, effects = {entry.id for entry in entries}, defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.sending.start):
        # The first event of a chain names itself as its cause.
        effects[entry.cause if entry.cause in ids and entry.cause != entry.id else None].append(entry)

    def below(cause: str | None, depth: int) -> Iterator[Entry]:
        for entry in effects.pop(cause, ()):
            entry.depth = depth
            yield entry
            yield from below(entry.id, depth + 1)

    return below(None, 0)
