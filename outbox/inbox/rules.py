"""The rules for what to do with a message whose id a consumer has not seen."""

from datetime import timedelta
from enum import Enum, auto

from outbox.conf import options
from outbox.errors import PermanentError
from outbox.inbox.messages import REPLAYED, Message
from outbox.inbox.store import CLOCK_SKEW, Cursor, in_the_future
from outbox.messages.numbers import is_a_fresh_start

USUAL_SKEW = timedelta(seconds=5)  # Beyond this, a position's time is no reason to drop a snapshot as old.


class TooManyHops(PermanentError):
    pass


class UnreadableMessage(PermanentError):
    pass


class AggregateEnded(PermanentError):
    pass


class Decision(Enum):
    NOW = auto()
    LATER = auto()  # Something before it is missing or parked.
    PAST = auto()  # A repeat whose id has been purged, or an event from before the consumer's start.
    REUSED = auto()  # A new event under an old number.
    IMPLAUSIBLE = auto()  # It skips numbers and is dated in the future, so every real event would seem older.
    ENDED = auto()  # A new event, of an aggregate whose progress has been purged.


def decide(message: Message, cursor: Cursor, *, newest_wins: bool, from_first: bool) -> Decision:
    if message.replay:
        return _replayed(message, cursor)
    if message.row and message.row.out_of_turn:
        return _retried_out_of_turn(message, cursor, newest_wins=newest_wins)
    if message.sequence is None:
        return Decision.LATER if cursor.blockers else Decision.NOW
    if message.sequence <= cursor.sequence:
        if newest_wins and _is_misled(message, cursor):
            return Decision.NOW
        if newest_wins and _is_misled(message, cursor, USUAL_SKEW):
            return Decision.REUSED
        # Whatever really came before the last applied event was also written before it. One that was written after
        # comes from a producer that has forgotten its numbers, and dropping it as a repeat would lose it.
        return Decision.REUSED if _is_newest(message, cursor) else Decision.PAST
    skips = message.sequence > cursor.sequence + 1
    may_skip = newest_wins or (cursor.sequence == 0 and not from_first) or is_a_fresh_start(message.sequence)
    if cursor.purged_before and not cursor.sequence:
        if message.row:  # It was on its way before, or an operator has asked for it.
            may_skip |= message.row.attempts > 0
        elif message.time and message.time <= cursor.purged_before:
            return Decision.PAST
        elif not (cursor.blockers or is_a_fresh_start(message.sequence)):
            return Decision.ENDED
    if (skips and not may_skip) or (cursor.blockers and not newest_wins):
        return Decision.LATER
    return Decision.IMPLAUSIBLE if skips and in_the_future(message.time) else Decision.NOW


def is_suspect(message: Message) -> bool:
    try:
        check_first_attempt(message)
    except PermanentError:
        return True
    return bool(message.problem)


def check_first_attempt(message: Message) -> None:
    """Stop a message that is suspect. An operator's retry lets it through."""
    if message.row and message.row.attempts:
        return
    if message.flaw:
        raise UnreadableMessage(f"{message.flaw} A retry applies it all the same.")
    if (cause := message.cause) and cause.hops > (limit := options().max_hops):
        raise TooManyHops(
            f"The chain has {cause.hops} hops, and the limit is {limit}.\n{' -> '.join(cause.trail.split())}"
        )


def _replayed(message: Message, cursor: Cursor) -> Decision:
    """It waits only for other replayed ones. A snapshot keeps its number, and its retry must not undo a newer one."""
    if message.sequence == REPLAYED:
        return Decision.LATER if REPLAYED in cursor.blockers.values() else Decision.NOW
    return Decision.PAST if message.row and (message.sequence or 0) < cursor.sequence else Decision.NOW


def _retried_out_of_turn(message: Message, cursor: Cursor, *, newest_wins: bool) -> Decision:
    """Its number says nothing about the messages that have been applied, only about its fellow dead letters."""
    if newest_wins:
        return Decision.NOW if _is_newest(message, cursor) else Decision.PAST
    behind_another = any(number < (message.sequence or 0) for number in cursor.blockers.values())
    return Decision.LATER if behind_another else Decision.NOW


def _is_newest(message: Message, cursor: Cursor) -> bool:
    return not (message.time and cursor.newest_time) or message.time > cursor.newest_time or _is_misled(message, cursor)


def _is_misled(message: Message, cursor: Cursor, tolerance: timedelta = CLOCK_SKEW) -> bool:
    """Whether the aggregate's stored position comes from a message that was dated in the future, unlike this one."""
    return in_the_future(cursor.newest_time, tolerance) and not in_the_future(message.time, tolerance)
