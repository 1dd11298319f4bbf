"""The sequence rules: what to do with a message whose id a consumer has not seen."""

from enum import Enum, auto

from outbox.inbox.ledger import Line
from outbox.inbox.messages import Message


class Turn(Enum):
    NOW = auto()
    LATER = auto()  # Something before it is missing or parked.
    PAST = auto()  # A repeat whose id has been purged, or an event from before the consumer's start.
    REUSED = auto()  # A new event under an old number.


def turn(message: Message, line: Line, *, newest_wins: bool, from_first: bool) -> Turn:
    if message.sequence is None:
        return Turn.LATER if line.blockers else Turn.NOW
    if message.sequence <= line.sequence:
        # Whatever really came before the last applied event was also written before it. One that was written after
        # comes from a producer that has forgotten its numbers, and dropping it as a repeat would lose it.
        written_since = not (message.time and line.newest_time) or message.time > line.newest_time
        return Turn.REUSED if written_since else Turn.PAST
    if newest_wins:
        return Turn.NOW
    is_next = message.sequence == line.sequence + 1 or (line.sequence == 0 and not from_first)
    return Turn.NOW if is_next and not line.blockers else Turn.LATER
