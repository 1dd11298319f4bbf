"""The rules for what to do with a message whose id a consumer has not seen."""

from datetime import timedelta
from enum import Enum, auto

from outbox.conf import options
from outbox.errors import PermanentError
from outbox.inbox.ledger import CLOCK_SKEW, Line, in_the_future
from outbox.inbox.messages import REPLAYED, Message
from outbox.messages.numbers import is_a_fresh_start

USUAL_SKEW = timedelta(seconds=5)  # Beyond this, a position's time is no reason to drop a snapshot as old.


class TooManyHops(PermanentError):
    pass


class UnreadableMessage(PermanentError):
    pass


class AggregateEnded(PermanentError):
    pass


class Turn(Enum):
    NOW = auto()
    LATER = auto()  # Something before it is missing or parked.
    PAST = auto()  # A repeat whose id has been purged, or an event from before the consumer's start.
    REUSED = auto()  # A new event under an old number.
    IMPLAUSIBLE = auto()  # It skips numbers and is dated in the future, so every real event would seem older.
    ENDED = auto()  # A new event, of an aggregate whose progress has been purged.


def turn(message: Message, line: Line, *, newest_wins: bool, from_first: bool) -> Turn:
    if message.replay:
        return _replayed(message, line)
    if message.row and message.row.out_of_turn:
        return _retried_out_of_turn(message, line, newest_wins=newest_wins)
    if message.sequence is None:
        return Turn.LATER if line.blockers else Turn.NOW
    if message.sequence <= line.sequence:
        if newest_wins and _is_misled(message, line):
            return Turn.NOW
        if newest_wins and _is_misled(message, line, USUAL_SKEW):
            return Turn.REUSED
        # Whatever really came before the last applied event was also written before it. One that was written after
        # comes from a producer that has forgotten its numbers, and dropping it as a repeat would lose it.
        return Turn.REUSED if _is_newest(message, line) else Turn.PAST
    skips = message.sequence > line.sequence + 1
    may_skip = newest_wins or (line.sequence == 0 and not from_first) or is_a_fresh_start(message.sequence)
    if line.purged_before and not line.sequence:
        if message.row:  # It was on its way before, or an operator has asked for it.
            may_skip |= message.row.attempts > 0
        elif message.time and message.time <= line.purged_before:
            return Turn.PAST
        elif not (line.blockers or is_a_fresh_start(message.sequence)):
            return Turn.ENDED
    if (skips and not may_skip) or (line.blockers and not newest_wins):
        return Turn.LATER
    return Turn.IMPLAUSIBLE if skips and in_the_future(message.time) else Turn.NOW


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


def _replayed(message: Message, line: Line) -> Turn:
    """It waits only for other replayed ones. A snapshot keeps its number, and its retry must not undo a newer one."""
    if message.sequence == REPLAYED:
        return Turn.LATER if REPLAYED in line.blockers.values() else Turn.NOW
    return Turn.PAST if message.row and (message.sequence or 0) < line.sequence else Turn.NOW


def _retried_out_of_turn(message: Message, line: Line, *, newest_wins: bool) -> Turn:
    """Its number says nothing about the messages that have been applied, only about its fellow dead letters."""
    if newest_wins:
        return Turn.NOW if _is_newest(message, line) else Turn.PAST
    behind_another = any(number < (message.sequence or 0) for number in line.blockers.values())
    return Turn.LATER if behind_another else Turn.NOW


def _is_newest(message: Message, line: Line) -> bool:
    return not (message.time and line.newest_time) or message.time > line.newest_time or _is_misled(message, line)


def _is_misled(message: Message, line: Line, tolerance: timedelta = CLOCK_SKEW) -> bool:
    """Whether the aggregate's stored position comes from a message that was dated in the future, unlike this one."""
    return in_the_future(line.newest_time, tolerance) and not in_the_future(message.time, tolerance)
