"""Which messages go to their handlers now, and what becomes of the others: dropped, held back or parked."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import partial

from django.utils import timezone

from outbox import endings
from outbox.conf import options
from outbox.errors import PermanentError
from outbox.inbox import blame, dead_letters, duplicates, envelopes, failures, rules, skips
from outbox.inbox.consumers import Consumer
from outbox.inbox.messages import Aggregate, Identity, Message
from outbox.inbox.rules import Decision
from outbox.inbox.skips import Reason
from outbox.inbox.store import Cursor, InboxStore
from outbox.messages.numbers import is_a_fresh_start
from outbox.models import ParkedMessage, ProcessedEvent
from outbox.runtime.heartbeats import Skip
from outbox.transactions import after_commit

logger = logging.getLogger(__name__)

State = ParkedMessage.State
Outcome = ProcessedEvent.Outcome

_REUSED = "This is a new event, but number {0.sequence} is already used. Has its producer been restored from a backup?"
_IMPLAUSIBLE = "Number {0.sequence} skips ahead, and is dated {0.time}, in the future. Is its producer's clock wrong?"
_ENDED = "Its aggregate ended long ago, and its progress is purged. Retry it if it is new, and discard it if a repeat."


class SequenceReused(PermanentError):
    pass


class DatedInTheFuture(PermanentError):
    pass


class Triage:
    """Decides and records the fate of one transaction's messages. It calls no handler."""

    def __init__(self, consumer: Consumer, aggregates: Iterable[Aggregate], ids: Sequence[str]) -> None:
        self.store = InboxStore(consumer.name, consumer.using, aggregates, ids)
        self.failures: list[tuple[Message, Exception]] = []
        self._consumer = consumer
        self._evidence = blame.evidence_of(consumer)
        self._unparked: set[str] = set()
        self._gaps: set[Aggregate] = set()
        self._skips: Counter[Skip] = Counter()
        self._snapshot_types = consumer._snapshot_types()
        unknown = [aggregate for aggregate, cursor in self.store.cursors.items() if not cursor.sequence]
        for aggregate, horizon in endings.purged(consumer.using, consumer.name, unknown).items():
            self.store.cursors[aggregate].purged_before = horizon

    def without_duplicates(self, messages: list[Message]) -> list[Message]:
        seen, new = duplicates.Duplicates(self._consumer.name, self._consumer.using, self.store.seen), []
        for message in messages:
            earlier = seen.check_in(message)
            if earlier and earlier.ignored and self._is_awaited(message):
                seen.forget(message)
            elif earlier:
                self._skips[skips.of(message, Reason.DUPLICATE)] += 1
                continue
            new.append(message)
        return new

    def unpark(self, row: ParkedMessage) -> Message | None:
        """Read a parked message again. Return None if it turns out to be a duplicate."""
        message = envelopes.unpark(self._consumer, row)
        if message.replay or message.identity != Identity.QUALIFIED:
            return message
        if message.id in self._unparked or duplicates.has_a_twin(message, row):
            message.id, message.identity = row.event_id, Identity.PLACE
            self._skip(message, Reason.DUPLICATE, advance=False)
            return None
        self._unparked.add(message.id)
        self.store.cursors[message.aggregate].blockers.pop(row.event_id, None)
        row.event_id, row.event_type = message.id, message.type
        return message

    def admit(self, message: Message) -> bool:
        """Return whether the message's handler is to run now. If not, it has been dropped or parked."""
        cursor = self.store.cursors[message.aggregate]
        cursor.blockers.pop(message.id, None)
        # Another team's record keeps its place in the order even so, since a later release may be able to read it.
        if message.problem and not (message.identity == Identity.PLACE and cursor.blockers):
            self.fail(message, rules.UnreadableMessage(message.problem))
            return False
        newest_wins = self.is_snapshot(message)
        match self._decide(message, cursor):
            case Decision.NOW if message.problem:
                self.fail(message, rules.UnreadableMessage(message.problem))
            case Decision.NOW if message.handler:
                return True
            case Decision.NOW:
                # Among snapshots, a number that skips ahead would make a late one that the consumer wants look old.
                advance = not newest_wins or message.sequence == cursor.sequence + 1
                self._skip(message, Reason.NO_HANDLER, advance=advance)
            case Decision.PAST:
                self._skip(message, Reason.OUTDATED, advance=False)
            case Decision.LATER:
                self._hold(message)
            case Decision.REUSED:
                cursor.date_before(message)
                self.fail(message, SequenceReused(_REUSED.format(message)))
            case Decision.ENDED:
                self.fail(message, rules.AggregateEnded(_ENDED))
            case Decision.IMPLAUSIBLE:
                self.fail(message, DatedInTheFuture(_IMPLAUSIBLE.format(message)))
        return False

    def split_ready(self, messages: list[Message]) -> tuple[list[Message], list[Message]]:
        """Those that could be applied together now, and the rest. It records nothing."""
        cursors = {key: self.store.cursors[key].copy() for key in {message.aggregate for message in messages}}
        ready, rest = [], []
        for message in messages:
            cursor = cursors.get(message.aggregate)
            if cursor and not rules.is_suspect(message) and self._decide(message, cursor) == Decision.NOW:
                cursor.move_past(message)
                ready.append(message)
            else:
                cursors.pop(message.aggregate, None)  # What follows it must not overtake it.
                rest.append(message)
        return ready, rest

    def record_applied(self, message: Message) -> None:
        self._evidence.succeeded(message)
        if self.is_snapshot(message) and not message.replay:
            self.store.cursors[message.aggregate].rewind_to(message)
        self.store.finish(message, Outcome.APPLIED)

    def fail(self, message: Message, error: Exception) -> None:
        consumer, cursor = self._consumer, self.store.cursors[message.aggregate]
        row = message.parked(consumer.name)
        failures.record(row, error, excused=self._evidence.excuses(message, error))
        # Nothing waits for a snapshot, and it must keep its number.
        may_pass = consumer.pass_dead_letters and not self.is_snapshot(message)
        row.out_of_turn |= isinstance(error, SequenceReused)
        if isinstance(error, DatedInTheFuture):
            row.out_of_turn = row.passed = True
        elif may_pass and (row.state == State.DEAD or row.out_of_turn):
            cursor.move_past(message)
            row.out_of_turn = row.passed = True
        else:
            cursor.blockers[message.id] = message.sequence or 0
        self.store.park(row)
        self.failures.append((message, error))

    def save(self) -> None:
        self.store.save()
        consumer = self._consumer
        for message, _ in self.failures:
            row = message.parked(consumer.name)
            if row.state == State.DEAD and consumer.copy_dead_letters:
                dead_letters.copy(message, row, using=consumer.using)
            after_commit(partial(failures.report, consumer, message), using=consumer.using)
        if self._skips:
            after_commit(partial(skips.report, consumer, self._skips), using=consumer.using)
        if self._gaps:
            text = "%s lacks an earlier event of %d aggregates, such as %r. See manage.py gaps list"
            report = partial(logger.warning, text, consumer.name, len(self._gaps), min(self._gaps))
            after_commit(report, using=consumer.using)

    def is_snapshot(self, message: Message) -> bool:
        return message.aggregate[0] in self._snapshot_types

    def _is_awaited(self, message: Message) -> bool:
        """Whether its aggregate still needs its number, which a consumer of snapshots passes over without counting."""
        cursor = self.store.cursors[message.aggregate]
        return not self.is_snapshot(message) and cursor.counts(message) and (message.sequence or 0) > cursor.sequence

    def _decide(self, message: Message, cursor: Cursor) -> Decision:
        cursor.claim(message)
        if not (message.replay or cursor.counts(message)):
            message.sequence = None
        if (
            is_a_fresh_start(message.sequence)
            and not self.is_snapshot(message)
            and self.store.has_waiting_before(message)
        ):
            return Decision.LATER
        from_first = self._consumer.start == "first"
        return rules.decide(message, cursor, newest_wins=self.is_snapshot(message), from_first=from_first)

    def _skip(self, message: Message, reason: Reason, *, advance: bool) -> None:
        self.store.finish(message, Outcome.IGNORED, advance=advance)
        self._skips[skips.of(message, reason)] += 1

    def _hold(self, message: Message) -> None:
        row, cursor = message.parked(self._consumer.name), self.store.cursors[message.aggregate]
        if row.out_of_turn:
            # Nothing would wake it if it waited, since its aggregate is already past its number.
            cursor.blockers[message.id] = message.sequence or 0
            row.retry_at = timezone.now() + timedelta(seconds=options().first_retry_delay)
            self.store.park(row)
        elif row.state != State.WAITING:
            row.state, row.retry_at = State.WAITING, None
            self.store.park(row)
            if not cursor.blockers:
                self._gaps.add(message.aggregate)
