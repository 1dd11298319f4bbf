"""A transactional outbox and inbox for Django, PostgreSQL and Kafka."""

from outbox.causes import caused_by, current_cause
from outbox.consumers import Consumer
from outbox.errors import PermanentError, Unavailable
from outbox.events import Event
from outbox.publishing import publish
from outbox.transactions import after_commit

__all__ = [
    "Consumer",
    "Event",
    "PermanentError",
    "Unavailable",
    "after_commit",
    "caused_by",
    "current_cause",
    "publish",
]
