"""Which messages a `batch=True` handler may get in one call."""

from collections import defaultdict
from collections.abc import Iterable

from outbox.inbox.messages import Aggregate, Message


def runs(messages: Iterable[Message]) -> list[list[Message]]:
    """Split the messages into runs: those for one batch handler, and those for none. Each key keeps its order."""
    found: list[list[Message]] = []
    of_handler: dict[object, list[int]] = defaultdict(list)
    last_of_key: dict[Aggregate, int] = {}
    for message in messages:
        handler = message.handler
        candidates = of_handler[(id(handler.call), handler.step.publishes) if handler and handler.batch else None]
        earliest = last_of_key.get(message.aggregate, 0)
        index = next((index for index in candidates if index >= earliest), len(found))
        if index == len(found):
            found.append([])
            candidates.append(index)
        found[index].append(message)
        last_of_key[message.aggregate] = index
    return found
