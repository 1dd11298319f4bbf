import logging
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import Self

from django.db import connections, transaction
from django.utils import timezone

from outbox import endings
from outbox.conf import options
from outbox.errors import PermanentError, Unavailable, is_conflict, is_disconnection
from outbox.inbox import batching, blame, dead_letters, duplicates, envelopes, failures, handling, rules, skips
from outbox.inbox.consumers import Consumer
from outbox.inbox.messages import REPLAYED, Aggregate, Identity, Message
from outbox.inbox.rules import Decision
from outbox.inbox.skips import Reason
from outbox.inbox.store import Cursor, InboxStore
from outbox.inbox.watchdog import Convicted, Watchdog
from outbox.messages.numbers import is_a_fresh_start
from outbox.models import ParkedMessage, ProcessedEvent
from outbox.runtime.heartbeats import Skip
from outbox.transactions import after_commit

logger = logging.getLogger(__name__)

State = ParkedMessage.State
Outcome = ProcessedEvent.Outcome

GROUP_SIZE = 16
_REUSED = "This is a new event, but number {0.sequence} is already used. Has its producer been restored from a backup?"
_IMPLAUSIBLE = "Number {0.sequence} skips ahead, and is dated {0.time}, in the future. Is its producer's clock wrong?"
_ENDED = "Its aggregate ended long ago, and its progress is purged. Retry it if it is new, and discard it if a repeat."


class SequenceReused(PermanentError):
    pass


class DatedInTheFuture(PermanentError):
    pass


class _HandlerFailed(Exception):
    def __init__(self, message: Message, error: Exception) -> None:
        super().__init__(message.id)
        self.message = message
        self.error = error


class Delivery:
    """Decides and records the fate of each message, inside one transaction that the caller opens.

    A savepoint for each message would halve the speed, so a group of messages shares one. When a handler fails, those
    before it in its group are run again. A `guarded` delivery does pay for one each, and so can also tell which
    message has broken a deferred constraint.
    """

    def __init__(
        self,
        consumer: Consumer,
        aggregates: Iterable[Aggregate],
        watchdog: Watchdog | None = None,
        *,
        guarded: bool,
        ids: Sequence[str] = (),
    ) -> None:
        self.store = InboxStore(consumer.name, consumer.using, aggregates, ids)
        self.failures: list[tuple[Message, Exception]] = []
        self._consumer = consumer
        self._watchdog = watchdog or Watchdog(consumer.using)
        self._evidence = blame.evidence_of(consumer)
        self._guarded = guarded
        self._unparked: set[str] = set()
        self._gaps: set[Aggregate] = set()
        self._skips: Counter[Skip] = Counter()
        self._lock_timeout: float | None = None
        self._snapshot_types = consumer._snapshot_types()
        unknown = [aggregate for aggregate, cursor in self.store.cursors.items() if not cursor.sequence]
        for aggregate, horizon in endings.purged(consumer.using, consumer.name, unknown).items():
            self.store.cursors[aggregate].purged_before = horizon

    @classmethod
    def receive(
        cls, consumer: Consumer, messages: list[Message], watchdog: Watchdog | None = None, *, guarded: bool
    ) -> Self:
        """Take messages from Kafka, and drop those that have been here before."""
        aggregates, ids = (message.aggregate for message in messages), duplicates.ids_to_look_for(messages)
        delivery = cls(consumer, aggregates, watchdog, guarded=guarded, ids=ids)
        delivery._offer(delivery._without_duplicates(messages))
        return delivery

    def _without_duplicates(self, messages: list[Message]) -> list[Message]:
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

    def replay(self, messages: list[Message], output: str) -> None:
        """Give messages to their handlers again."""
        for message in messages:
            message.replay = output
            if not (message.sequence and self._is_snapshot(message)):
                message.sequence = REPLAYED
        self._offer(messages)

    def _offer(self, messages: list[Message]) -> None:
        group_size = 1 if self._guarded else max(GROUP_SIZE, len(messages) // GROUP_SIZE)
        for run in batching.runs(messages):
            self._offer_each(run if self._guarded else self._offer_together(run), group_size)

    def offer_parked(self, rows: Iterable[ParkedMessage]) -> None:
        for row in rows:
            if message := self._unpark(row):
                self._offer_each([message], group_size=1)

    def _unpark(self, row: ParkedMessage) -> Message | None:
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

    def _offer_together(self, run: list[Message]) -> list[Message]:
        """Give a batch handler all that are ready, and return the rest. If it fails, each will be tried alone."""
        if not (run[0].handler and run[0].handler.batch):
            return run
        cursors = {
            aggregate: self.store.cursors[aggregate].copy() for aggregate in {message.aggregate for message in run}
        }
        ready, rest = [], []
        for message in run:
            cursor = cursors.get(message.aggregate)
            if cursor and not rules.is_suspect(message) and self._decide(message, cursor) == Decision.NOW:
                cursor.move_past(message)
                ready.append(message)
            else:
                cursors.pop(message.aggregate, None)  # What follows it must not overtake it.
                rest.append(message)
        if len(ready) < 2:
            return run
        self._limit_lock_waits()
        try:
            with (
                transaction.atomic(using=self._consumer.using),
                self._watchdog.watching(ready[0], alone=False),
                self.store.handling(ready),
            ):
                handling.call(self._consumer, ready)
        except Exception as error:
            if _ends_the_transaction(error):
                raise
            return run
        for message in ready:
            self._record_applied(message)
        return rest

    def _offer_each(self, messages: list[Message], group_size: int) -> None:
        """Apply, drop or park the messages one after another, since what happens to one decides the next."""
        queue = deque(messages)
        while first := self._next_to_apply(queue):
            self._apply_group(first, queue, group_size)

    def _next_to_apply(self, queue: deque[Message]) -> Message | None:
        """Take messages off the queue until one is ready for its handler. Those before it are dropped or parked."""
        while queue:
            message = queue.popleft()
            if self._admit(message):
                return message
        return None

    def _apply_group(self, first: Message, queue: deque[Message], size: int) -> None:
        """Apply `first`, and more from the queue, under one savepoint."""
        applied: list[Message] = []
        self._limit_lock_waits()
        try:
            with transaction.atomic(using=self._consumer.using):
                message: Message | None = first
                while message:
                    self._attempt(message)
                    self._record_applied(message)
                    applied.append(message)
                    message = self._next_to_apply(queue) if len(applied) < size else None
        except _HandlerFailed as failed:
            for undone in applied:  # The rollback has taken their writes too.
                self._call_handler(undone)
            self._fail(failed.message, failed.error)

    def offer_waiting(self, limit: int | None = None) -> None:
        """Offer the messages that waited behind those which have just been dealt with."""
        for aggregate, cursor in self.store.cursors.items():
            if cursor.moved and not cursor.blockers:
                self.offer_parked(self.store.waiting(aggregate)[:limit])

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

    def _is_awaited(self, message: Message) -> bool:
        """Whether its aggregate still needs its number, which a consumer of snapshots passes over without counting."""
        cursor = self.store.cursors[message.aggregate]
        return not self._is_snapshot(message) and cursor.counts(message) and (message.sequence or 0) > cursor.sequence

    def _is_snapshot(self, message: Message) -> bool:
        return message.aggregate[0] in self._snapshot_types

    def _admit(self, message: Message) -> bool:
        """Return whether the message's handler is to run now. If not, it has been dropped or parked."""
        cursor = self.store.cursors[message.aggregate]
        cursor.blockers.pop(message.id, None)
        # Another team's record keeps its place in the order even so, since a later release may be able to read it.
        if message.problem and not (message.identity == Identity.PLACE and cursor.blockers):
            self._fail(message, rules.UnreadableMessage(message.problem))
            return False
        newest_wins = self._is_snapshot(message)
        match self._decide(message, cursor):
            case Decision.NOW if message.problem:
                self._fail(message, rules.UnreadableMessage(message.problem))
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
                self._fail(message, SequenceReused(_REUSED.format(message)))
            case Decision.ENDED:
                self._fail(message, rules.AggregateEnded(_ENDED))
            case Decision.IMPLAUSIBLE:
                self._fail(message, DatedInTheFuture(_IMPLAUSIBLE.format(message)))
        return False

    def _decide(self, message: Message, cursor: Cursor) -> Decision:
        cursor.claim(message)
        if not (message.replay or cursor.counts(message)):
            message.sequence = None
        if (
            is_a_fresh_start(message.sequence)
            and not self._is_snapshot(message)
            and self.store.has_waiting_before(message)
        ):
            return Decision.LATER
        from_first = self._consumer.start == "first"
        return rules.decide(message, cursor, newest_wins=self._is_snapshot(message), from_first=from_first)

    def _limit_lock_waits(self) -> None:
        if (seconds := self._evidence.lock_timeout()) != self._lock_timeout:
            self._lock_timeout = seconds
            with connections[self._consumer.using].cursor() as sql:
                sql.execute(f"SET LOCAL lock_timeout = {max(round(seconds * 1000), 1)}")

    def _attempt(self, message: Message) -> None:
        try:
            rules.check_first_attempt(message)
            self._call_handler(message)
            if self._guarded:
                connections[self._consumer.using].check_constraints()
        except Convicted as verdict:
            raise _HandlerFailed(message, verdict.error) from None
        except Exception as error:
            if _ends_the_transaction(error):
                raise
            raise _HandlerFailed(message, error) from error

    def _call_handler(self, message: Message) -> None:
        with self._watchdog.watching(message), self.store.handling([message]):
            handling.call(self._consumer, [message])

    def _record_applied(self, message: Message) -> None:
        self._evidence.succeeded(message)
        if self._is_snapshot(message) and not message.replay:
            self.store.cursors[message.aggregate].rewind_to(message)
        self.store.finish(message, Outcome.APPLIED)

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

    def _fail(self, message: Message, error: Exception) -> None:
        consumer, cursor = self._consumer, self.store.cursors[message.aggregate]
        row = message.parked(consumer.name)
        failures.record(row, error, excused=self._evidence.excuses(message, error))
        # Nothing waits for a snapshot, and it must keep its number.
        may_pass = consumer.pass_dead_letters and not self._is_snapshot(message)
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


def _ends_the_transaction(error: Exception) -> bool:
    """After a lost connection or a lost race, only another transaction can tell whether a message is to blame."""
    return isinstance(error, Unavailable | handling.ConnectionClosed) or is_disconnection(error) or is_conflict(error)
