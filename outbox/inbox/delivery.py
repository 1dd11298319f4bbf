import logging
import re
import traceback
from collections.abc import Iterable
from functools import partial

from django.db import connections, transaction

from outbox import causes, codecs
from outbox.consumers import Consumer
from outbox.errors import PermanentError, is_conflict, is_outage, next_try, storable
from outbox.inbox import dead_letters
from outbox.inbox.ledger import Ledger
from outbox.inbox.messages import Aggregate, Message
from outbox.inbox.rules import Turn, turn
from outbox.models import ParkedMessage, ProcessedEvent
from outbox.transactions import after_commit
from outbox.workers import pulse

logger = logging.getLogger(__name__)

State = ParkedMessage.State
Outcome = ProcessedEvent.Outcome

MAX_ERROR_LENGTH = 10_000
_PARTICULARS = re.compile(r"[0-9a-f]{8}[0-9a-f-]*|[0-9]+")  # Ids and numbers, in which errors of one kind differ.


class UnreadableMessage(PermanentError):
    pass


class SequenceReused(PermanentError):
    pass


class HandlerFailed(Exception):
    """An unguarded delivery has to be rolled back."""

    def __init__(self, message: Message, error: Exception) -> None:
        super().__init__(message.id)
        self.message = message
        self.error = error


class Delivery:
    """Decides and records the fate of each message, inside one transaction that the caller opens.

    A `guarded` delivery gives each handler a savepoint, so that a failure parks its message and spares the others.
    That doubles the cost, so it is kept for when something has failed or is likely to.
    """

    def __init__(self, consumer: Consumer, aggregates: Iterable[Aggregate], *, guarded: bool) -> None:
        self.ledger = Ledger(consumer.name, consumer.using, aggregates)
        self._consumer = consumer
        self._guarded = guarded
        self._snapshot_types = consumer._snapshot_types()

    def receive(self, messages: list[Message], failed: HandlerFailed | None = None) -> None:
        """Take messages from Kafka. `failed` is an attempt that was already made, and is not made again."""
        known = self.ledger.known(messages)
        for message in messages:
            if message.id not in known:
                known.add(message.id)
                message.row = None  # It may be left over from a transaction that was rolled back.
                self.offer(message, failed.error if failed and failed.message is message else None)

    def offer(self, message: Message, failure: Exception | None = None) -> bool:
        """Apply, drop or park one message, and return whether it is now done with."""
        line = self.ledger.lines[message.aggregate]
        line.blockers.discard(message.id)
        newest_wins = message.aggregate[0] in self._snapshot_types
        if message.problem:
            return self._fail(message, UnreadableMessage(message.problem))
        if not (message.row and message.row.out_of_turn):
            match turn(message, line, newest_wins=newest_wins, from_first=self._consumer.start == "first"):
                case Turn.LATER:
                    return self._hold(message)
                case Turn.PAST:
                    self.ledger.finish(message, Outcome.IGNORED, advance=False)
                    return True
                case Turn.REUSED:
                    reason = (
                        f"This is a new event, but number {message.sequence} is already used. "
                        "Has its producer been restored from a backup?"
                    )
                    return self._fail(message, SequenceReused(reason))
        if (message.aggregate[0], message.type) not in self._consumer._handlers:
            # Among snapshots, its number would make a late one that the consumer does want look old.
            self.ledger.finish(message, Outcome.IGNORED, advance=not newest_wins)
            return True
        if error := failure or self._attempt(message):
            return self._fail(message, error)
        self.ledger.finish(message, Outcome.APPLIED)
        return True

    def _attempt(self, message: Message) -> Exception | None:
        using = self._consumer.using
        try:
            if self._guarded:
                with transaction.atomic(using=using):
                    self._call_handler(message)
                    connections[using].check_constraints()  # A deferred one would fail the commit, and blame nobody.
            else:
                self._call_handler(message)
        except Exception as error:
            if is_outage(error) or is_conflict(error):
                raise  # Not the message's fault, so not an attempt.
            if not self._guarded:
                raise HandlerFailed(message, error) from error
            return error
        return None

    def _call_handler(self, message: Message) -> None:
        kind, handler = self._consumer._handlers[message.aggregate[0], message.type]
        with causes.following(message.cause):
            handler(codecs.decode(message.content_type, message.record.value, kind))
        # A handler that swallowed a database error has doomed the transaction, and Django would roll back in silence.
        connections[self._consumer.using].validate_no_broken_transaction()

    def _hold(self, message: Message) -> bool:
        row = message.parked(self._consumer.name)
        row.state, row.retry_at = State.WAITING, None
        self.ledger.park(row)
        return False

    def _fail(self, message: Message, error: Exception) -> bool:
        consumer, line = self._consumer, self.ledger.lines[message.aggregate]
        row = message.parked(consumer.name)
        row.attempts += 1
        row.retry_at = None if isinstance(error, PermanentError) else next_try(row.attempts)
        row.state = State.SCHEDULED if row.retry_at else State.DEAD
        row.error = storable(f"{type(error).__name__}: {error}"[:MAX_ERROR_LENGTH])
        row.error_kind = _PARTICULARS.sub("#", row.error.partition("\n")[0])[:200]
        row.traceback = storable("".join(traceback.format_exception(error)))
        row.out_of_turn |= isinstance(error, SequenceReused)
        is_snapshot = message.aggregate[0] in self._snapshot_types  # Nothing waits for one, and it must stay in turn.
        if consumer.pass_dead_letters and not is_snapshot and (row.state == State.DEAD or row.out_of_turn):
            row.out_of_turn = row.passed = True
            line.move_past(message)
        else:
            line.blockers.add(message.id)
        self.ledger.park(row)
        if row.state == State.DEAD and consumer.copy_dead_letters:
            dead_letters.copy(message, row, using=consumer.using)
        after_commit(partial(_report, consumer, row), using=consumer.using)
        return False


def _report(consumer: Consumer, row: ParkedMessage) -> None:
    pulse(consumer.name, consumer.using).failures += 1
    level, fate = (logging.ERROR, "is a dead letter") if row.state == State.DEAD else (logging.WARNING, "is parked")
    logger.log(level, "%s %s after attempt %d: %s", row, fate, row.attempts, row.error)
