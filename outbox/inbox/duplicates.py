"""Which messages a consumer has had before. A message is known by its source and its id together.

The first source to use an id is stored under that id, which is all that a process of an earlier release looks for. Any
other source's message is stored under the id with the source's digest after it.
"""

from typing import NamedTuple

from outbox.inbox.messages import Identity, Message
from outbox.models import ParkedMessage, ProcessedEvent


class Seen(NamedTuple):
    source: int | None  # None if it was stored without one, and then it stands for every source.
    ignored: bool = False


def ids_to_look_for(messages: list[Message]) -> list[str]:
    return [it.id for it in messages] + [_qualified(it) for it in messages if it.identity == Identity.ID]


class Duplicates:
    def __init__(self, consumer: str, using: str, seen: dict[str, Seen]) -> None:
        """`seen` has to have been read under the locks of the messages' aggregates."""
        self._consumer = consumer
        self._using = using
        self._seen = seen

    def check_in(self, message: Message) -> Seen | None:
        """Give the message the id under which it is stored, and return what is known of an earlier copy."""
        first = self._seen.get(message.id)
        taken = _qualified(message) in self._seen or (first and first.source not in (None, message.source))
        if taken and message.identity == Identity.ID:
            message.id = _qualified(message)
        earlier = self._seen.get(message.id)
        self._seen[message.id] = Seen(earlier.source if earlier else message.source)
        return earlier

    def forget(self, message: Message) -> None:
        ProcessedEvent.objects.using(self._using).filter(pk=(message.id, self._consumer)).delete()


def has_a_twin(message: Message, row: ParkedMessage) -> bool:
    """Whether another copy of a parked record has come, under another key or while its own id could not be read."""
    same = {"consumer": row.consumer, "event_id": message.id}
    return (
        ProcessedEvent.objects.using(row._state.db).filter(**same).exists()
        or ParkedMessage.objects.using(row._state.db).filter(**same).exclude(pk=row.pk).exists()
    )


def _qualified(message: Message) -> str:
    return f"{message.id}@{message.source:x}"
