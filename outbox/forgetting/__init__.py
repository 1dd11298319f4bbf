"""Erases what the library's tables hold of an aggregate, apart from its key and its numbers."""

import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from outbox import consumers, events
from outbox.messages import streams
from outbox.messages.keys import MAX_ID_LENGTH
from outbox.placement import writable_databases
from outbox.transactions import atomic_with, is_in_transaction


class NotYetForgotten(Exception):
    pass


@dataclass
class Forgotten:
    erased: Counter[str] = field(default_factory=Counter)
    unfinished: Counter[str] = field(default_factory=Counter)  # Another call erases these, once they have ended.
    doubtful: Counter[str] = field(default_factory=Counter)

    def raise_if_unfinished(self) -> None:
        """For a handler or a job, which is then tried again."""
        if self.unfinished:
            raise NotYetForgotten(", ".join(f"{count} {what}" for what, count in self.unfinished.items()))


def forget(aggregate_type: str, *aggregate_ids: object, using: str | None = None, dry_run: bool = False) -> Forgotten:
    """Erase these aggregates' payloads, errors and jobs, in one database or in every outbox.

    Their parked messages and waiting jobs never run. Sent events become placeholders, so that no number is missing.
    For another team's records, give the topic as the type.
    """
    from outbox.forgetting.erasure import Erasure, Subject  # It needs the models, and this package loads before them.

    subject, report = Subject(aggregate_type, aggregate_ids), Forgotten()
    for alias in [using] if using else writable_databases():
        limits = () if is_in_transaction(alias) else ("statement_timeout = 0",)  # No index covers the jobs' arguments.
        with atomic_with(alias, *limits):
            Erasure(subject, alias, report, dry_run=dry_run).run()
    return report


def streams_of(aggregate_type: str) -> set[str]:
    topic = streams.NAMED + aggregate_type
    return events.streams_of(aggregate_type) | {topic for it in consumers.registry.values() if topic in it._foreign}


def spellings(aggregate_id: object) -> set[str]:
    """As it was given, and as a key is stored."""
    found = {text := str(aggregate_id), text.strip()}
    if not text.strip() or len(text) > MAX_ID_LENGTH or "\0" in text:
        raise ValueError(f"An aggregate's id has 1 to {MAX_ID_LENGTH} characters, and no NUL.")
    with suppress(ValueError):
        found.add(str(uuid.UUID(text.strip())))
    return found
