"""The rules for what to do with a message whose id a consumer has not seen."""

from enum import Enum, auto

from outbox.conf import options
from outbox.errors import PermanentError
from outbox.inbox.ledger import Line
from outbox.inbox.messages import Message


class TooManyHops(PermanentError):
    pass


class Turn(Enum):
    NOW = auto()
    LATER = auto()  # Something before it is missing or parked.
    PAST = auto()  # A repeat whose id has been purged, or an event from before the consumer's start.
    REUSED = auto()  # A new event under an old number.


def turn(message: Message, line: Line, *, newest_wins: bool, from_first: bool) -> Turn:
    if message.row and message.row.out_of_turn:
        return _retried_out_of_turn(message, line, newest_wins=newest_wins)
    if message.sequence is None:
        return Turn.LATER if line.blockers else Turn.NOW
    if message.sequence <= line.sequence:
        # Whatever really came before the last applied event was also written before it. One that was written after
        # comes from a producer that has forgotten its numbers, and dropping it as a repeat would lose it.
        return Turn.REUSED if _is_newest(message, line) else Turn.PAST
    if newest_wins:
        return Turn.NOW
    is_next = message.sequence == line.sequence + 1 or (line.sequence == 0 and not from_first)
    return Turn.NOW if is_next and not line.blockers else Turn.LATER


def check_hops(message: Message) -> None:
    """Stop a chain that has run away. An operator's retry lets it go one hop further."""
    cause, limit = message.cause, options().max_hops
    if cause and cause.hops > limit and not (message.row and message.row.attempts):
        raise TooManyHops(
            f"The chain has {cause.hops} hops, and the limit is {limit}.\n{' -> '.join(cause.trail.split())}"
        )


def _retried_out_of_turn(message: Message, line: Line, *, newest_wins: bool) -> Turn:
    """Its number says nothing about the messages that have been applied, only about its fellow dead letters."""
    if newest_wins:
        return Turn.NOW if _is_newest(message, line) else Turn.PAST
    behind_another = any(number < (message.sequence or 0) for number in line.blockers.values())
    return Turn.LATER if behind_another else Turn.NOW


def _is_newest(message: Message, line: Line) -> bool:
    return not (message.time and line.newest_time) or message.time > line.newest_time
