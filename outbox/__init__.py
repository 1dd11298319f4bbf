"""A transactional outbox and inbox for Django, PostgreSQL and Kafka."""

from outbox.causes import caused_by, current_cause
from outbox.consumers import Consumer
from outbox.errors import PermanentError, Unavailable
from outbox.events import Command, Event
from outbox.flows import origin
from outbox.publishing import publish
from outbox.transactions import after_commit

__all__ = [
    "Command",
    "Consumer",
    "Event",
    "PermanentError",
    "Unavailable",
    "after_commit",
    "caused_by",
    "current_cause",
    "origin",
    "publish",
]
