"""Finds the message that made a whole transaction fail, as by a deferred constraint, a deadlock or a lost connection.

1. The batch is tried in one transaction. That is nearly always the end.
2. If that fails and the database is up, each message is tried in a transaction of its own.
3. A message that fails alone three times is parked with that error, without its handler being called again.
"""

import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, TypeVar

from outbox.errors import Unavailable, is_conflict, is_disconnection, is_outage, is_timeout
from outbox.inbox import blame, offsets
from outbox.inbox.consumers import Consumer
from outbox.inbox.watchdog import Watchdog

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

TRIES_ALONE = 3  # One lost race or dropped connection is bad luck, and uses up no attempt.


class Commit(Protocol[T_contra]):
    def __call__(self, items: Sequence[T_contra], watchdog: Watchdog, /, *, alone: bool) -> None:
        """Deliver these items in one transaction."""


def commit_or_isolate(consumer: Consumer, items: Sequence[T], commit: Commit[T]) -> None:
    watchdog = Watchdog(consumer.using)
    if _try(partial(commit, items, watchdog, alone=False), consumer, watchdog) is None:
        return
    for item in items:
        _commit_alone(partial(commit, [item], watchdog, alone=True), consumer, watchdog)
        if watchdog.spared_a_slow_handler:
            return


def _commit_alone(commit: Callable[[], None], consumer: Consumer, watchdog: Watchdog) -> None:
    for tries in range(1, TRIES_ALONE + 1):
        error = _try(commit, consumer, watchdog)
        if error is None:
            return
        if tries == TRIES_ALONE:
            watchdog.convict(error)
        time.sleep(random.uniform(0, 0.01 * tries))  # Or two that lost to each other would meet again.
    watchdog.begin()
    commit()  # This parks the convicted message. Its handler does not run, so an error here is not its doing.


def _try(commit: Callable[[], None], consumer: Consumer, watchdog: Watchdog) -> Exception | None:
    """Return None if the transaction committed, or an error for which a message may be to blame. Raise an outage."""
    watchdog.begin()
    try:
        commit()
    except (Unavailable, offsets.Fenced):
        raise
    except Exception as error:
        if not watchdog.ran and (is_outage(error) or is_timeout(error)):
            raise
        if is_disconnection(error):
            watchdog.convict_if_slow()
        if not is_conflict(error):
            blame.require_fresh_connections(consumer.using, error)
        return error
    return None
