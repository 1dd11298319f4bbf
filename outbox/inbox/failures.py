"""What a failed attempt leaves behind: the error and the next try on the message's row, a log line and a count."""

import logging

from django.utils import timezone

from outbox import tracing
from outbox.errors import PermanentError, describe, excused_delay, next_try
from outbox.inbox import handling
from outbox.inbox.consumers import Consumer
from outbox.inbox.messages import Message
from outbox.models import ParkedMessage
from outbox.publishing import causes
from outbox.runtime.heartbeats import heartbeat_of

logger = logging.getLogger(__name__)

State = ParkedMessage.State


def record(row: ParkedMessage, error: Exception, *, excused: bool) -> None:
    """An excused failure uses up no attempt, so it is retried for as long as its cause lasts."""
    if excused:
        now = timezone.now()
        row.retry_at = now + excused_delay(now - (row.parked_at or now))
    else:
        row.attempts += 1
        row.retry_at = None if isinstance(error, PermanentError) else next_try(row.attempts)
    row.state = State.SCHEDULED if row.retry_at else State.DEAD
    row.error, row.error_kind, row.traceback = describe(error)


def report(consumer: Consumer, message: Message) -> None:
    row = message.parked(consumer.name)
    heartbeat_of(consumer.name, consumer.using).count(failures=1)
    level, fate = (logging.ERROR, "is a dead letter") if row.state == State.DEAD else (logging.WARNING, "is parked")
    with causes.following(message.cause), tracing.about(handling.ids(consumer, message)):
        logger.log(level, "%s %s%s: %s", row, fate, f" after attempt {row.attempts}" if row.attempts else "", row.error)
