"""Runs the handlers of one transaction, under savepoints. `Triage` says which messages are ready for them."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Self

from django.db import connections, transaction

from outbox.errors import Unavailable, is_conflict, is_disconnection
from outbox.inbox import batching, blame, duplicates, handling, rules
from outbox.inbox.consumers import Consumer
from outbox.inbox.messages import REPLAYED, Aggregate, Message
from outbox.inbox.triage import Triage
from outbox.inbox.watchdog import Convicted, Watchdog
from outbox.models import ParkedMessage

GROUP_SIZE = 16


class _HandlerFailed(Exception):
    def __init__(self, message: Message, error: Exception) -> None:
        super().__init__(message.id)
        self.message = message
        self.error = error


class Delivery:
    """Gives messages to their handlers, inside one transaction that the caller opens.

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
        self._triage = Triage(consumer, aggregates, ids)
        self.store, self.failures = self._triage.store, self._triage.failures
        self._consumer = consumer
        self._watchdog = watchdog or Watchdog(consumer.using)
        self._guarded = guarded
        self._evidence = blame.evidence_of(consumer)
        self._lock_timeout: float | None = None

    @classmethod
    def receive(
        cls, consumer: Consumer, messages: list[Message], watchdog: Watchdog | None = None, *, guarded: bool
    ) -> Self:
        """Take messages from Kafka, and drop those that have been here before."""
        aggregates, ids = (message.aggregate for message in messages), duplicates.ids_to_look_for(messages)
        delivery = cls(consumer, aggregates, watchdog, guarded=guarded, ids=ids)
        delivery._offer(delivery._triage.without_duplicates(messages))
        return delivery

    def replay(self, messages: list[Message], output: str) -> None:
        """Give messages to their handlers again."""
        for message in messages:
            message.replay = output
            if not (message.sequence and self._triage.is_snapshot(message)):
                message.sequence = REPLAYED
        self._offer(messages)

    def offer_parked(self, rows: Iterable[ParkedMessage]) -> None:
        for row in rows:
            if message := self._triage.unpark(row):
                self._offer_each([message], group_size=1)

    def offer_waiting(self, limit: int | None = None) -> None:
        """Offer the messages that waited behind those which have just been dealt with."""
        for aggregate, cursor in self.store.cursors.items():
            if cursor.moved and not cursor.blockers:
                self.offer_parked(self.store.waiting(aggregate)[:limit])

    def save(self) -> None:
        self._triage.save()

    def _offer(self, messages: list[Message]) -> None:
        group_size = 1 if self._guarded else max(GROUP_SIZE, len(messages) // GROUP_SIZE)
        for run in batching.runs(messages):
            self._offer_each(run if self._guarded else self._offer_together(run), group_size)

    def _offer_together(self, run: list[Message]) -> list[Message]:
        """Give a batch handler all that are ready, and return the rest. If it fails, each will be tried alone."""
        if not (run[0].handler and run[0].handler.batch):
            return run
        ready, rest = self._triage.split_ready(run)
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
            self._triage.record_applied(message)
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
            if self._triage.admit(message):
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
                    self._triage.record_applied(message)
                    applied.append(message)
                    message = self._next_to_apply(queue) if len(applied) < size else None
        except _HandlerFailed as failed:
            for undone in applied:  # The rollback has taken their writes too.
                self._call_handler(undone)
            self._triage.fail(failed.message, failed.error)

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

    def _limit_lock_waits(self) -> None:
        if (seconds := self._evidence.lock_timeout()) != self._lock_timeout:
            self._lock_timeout = seconds
            with connections[self._consumer.using].cursor() as sql:
                sql.execute(f"SET LOCAL lock_timeout = {max(round(seconds * 1000), 1)}")


def _ends_the_transaction(error: Exception) -> bool:
    """After a lost connection or a lost race, only another transaction can tell whether a message is to blame."""
    return isinstance(error, Unavailable | handling.ConnectionClosed) or is_disconnection(error) or is_conflict(error)
