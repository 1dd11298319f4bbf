"""What a failed attempt leaves behind: the error and the next try on the message's row, a log line and a count."""

import logging
import random
import re
import traceback
from datetime import datetime, timedelta

from django.utils import timezone

from outbox import causes, tracing
from outbox.conf import options
from outbox.consumers import Consumer
from outbox.errors import PermanentError, next_try, storable
from outbox.heartbeats import pulse
from outbox.inbox import handling
from outbox.inbox.messages import Message
from outbox.models import ParkedMessage

logger = logging.getLogger(__name__)

State = ParkedMessage.State

MAX_ERROR_LENGTH = 10_000
MAX_EXCUSED_DELAY = 10.0  # Seconds. So long after a lock is released, the message that needed it is applied.
_PARTICULARS = re.compile(r"[0-9a-f]{8}[0-9a-f-]*|[0-9]+")  # Ids and numbers, in which errors of one kind differ.


def record(row: ParkedMessage, error: Exception, *, excused: bool) -> None:
    """An excused failure uses up no attempt, so it is retried for as long as its cause lasts."""
    if excused:
        row.retry_at = _next_excused_try(row)
    else:
        row.attempts += 1
        row.retry_at = None if isinstance(error, PermanentError) else next_try(row.attempts)
    row.state = State.SCHEDULED if row.retry_at else State.DEAD
    # str(error) can itself raise, and the traceback module's rendering cannot.
    rendered = traceback.TracebackException.from_exception(error)
    row.error = storable(f"{type(error).__name__}: {rendered}"[:MAX_ERROR_LENGTH])
    row.error_kind = _PARTICULARS.sub("#", row.error.partition("\n")[0])[:200]
    row.traceback = storable("".join(rendered.format()))


def report(consumer: Consumer, message: Message) -> None:
    row = message.parked(consumer.name)
    pulse(consumer.name, consumer.using).count(failures=1)
    level, fate = (logging.ERROR, "is a dead letter") if row.state == State.DEAD else (logging.WARNING, "is parked")
    with causes.following(message.cause), tracing.about(handling.ids(consumer, message)):
        logger.log(level, "%s %s%s: %s", row, fate, f" after attempt {row.attempts}" if row.attempts else "", row.error)


def _next_excused_try(row: ParkedMessage) -> datetime:
    now, chosen = timezone.now(), options()
    waited = (now - (row.parked_at or now)).total_seconds()
    delay = min(max(chosen.first_retry_delay, min(waited, MAX_EXCUSED_DELAY)), chosen.max_retry_delay)
    return now + timedelta(seconds=delay * random.uniform(0.75, 1.25))
