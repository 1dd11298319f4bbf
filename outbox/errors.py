"""What happens after an error: pause, redo, retry later, or give up."""

import random
from datetime import datetime, timedelta

from django.db import Error as DatabaseError
from django.db import InterfaceError, OperationalError
from django.utils import timezone

from outbox.conf import options


class PermanentError(Exception):
    """Raise this in a handler when another try cannot help. The message becomes a dead letter at once."""


class Unavailable(Exception):
    """Raise this in a handler when your own infrastructure is down. The consumer pauses and counts no attempt."""


# Prefixes of SQLSTATE codes: a lost connection, a shutdown, and a frozen transaction that was ended.
_DISCONNECTIONS = ("08", "57P", "25P03")
# A server that is out of disk, memory or connections, and a primary that has become a standby.
_SERVER_FAULTS = ("530", "531", "532", "533", "25006")
# A serialization failure and a deadlock.
_CONFLICTS = ("40001", "40P01")


def is_outage(error: BaseException) -> bool:
    """Whether an error of our own queries lies with the infrastructure. For a handler's, see `inbox.blame`."""
    is_server_fault = (sqlstate(error) or "").startswith(_SERVER_FAULTS)
    return is_server_fault or is_disconnection(error) or isinstance(error, Unavailable)


def is_disconnection(error: BaseException) -> bool:
    if state := sqlstate(error):
        return state.startswith(_DISCONNECTIONS)
    return isinstance(error, OperationalError | InterfaceError)


def is_conflict(error: BaseException) -> bool:
    """Whether the transaction only lost a race with another, and can be redone at once."""
    return sqlstate(error) in _CONFLICTS


def is_timeout(error: BaseException) -> bool:
    """Whether the server's `statement_timeout` or `lock_timeout` ended a query."""
    return sqlstate(error) == "57014" or is_lock_timeout(error)


def is_lock_timeout(error: BaseException) -> bool:
    return sqlstate(error) == "55P03"


def next_try(attempts: int) -> datetime | None:
    """When to try again after this many failures, or None if that was the last attempt."""
    chosen = options()
    if attempts >= chosen.max_attempts:
        return None
    delay = min(chosen.first_retry_delay * 2 ** min(attempts - 1, 32), chosen.max_retry_delay)
    # Without jitter, messages that failed together would come back together for ever.
    return timezone.now() + timedelta(seconds=delay * random.uniform(0.75, 1.25))


def storable(text: str) -> str:
    """Escape what a text column refuses, so that storing an error cannot fail in its turn."""
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")


def sqlstate(error: BaseException) -> str | None:
    return getattr(error.__cause__, "sqlstate", None) if isinstance(error, DatabaseError) else None
