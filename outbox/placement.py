"""Refuses to write an event into an outbox table that no relay reads."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from threading import Thread
from typing import Any, TypeVar

from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.db import DatabaseError, connections, transaction
from django.dispatch import receiver

from outbox.conf import databases

T = TypeVar("T")

# How many outboxes the database has, the name of the one on the search path, and what tells it from any other.
_TABLE = """
    SELECT (SELECT count(*) FROM pg_class WHERE relname = 'outbox_event'), relnamespace::regnamespace::text,
           concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_database(), oid)
    FROM pg_class WHERE oid = to_regclass('outbox_event')
"""

_relayed: set[tuple[str, int | None]] = set()


class _ShuttingDown(Exception):
    """Python starts no thread in an `atexit` hook. A last event is better written unchecked than refused."""


def require_relayed(using: str, written_to: int | None = None) -> None:
    """Raise unless a relay reads the outbox on this connection's search path. A process asks once for each table.

    The search path can change between any two statements, so a writer calls this again with the oid of the table
    that it has written to. A refusal then dooms the transaction, as a failed statement would.
    """
    if (using, written_to) in _relayed:
        return
    try:
        _verify(using)
    except _ShuttingDown:
        return
    except Exception:
        if written_to:
            transaction.set_rollback(True, using=using)
        raise
    _relayed.add((using, written_to))


@receiver(setting_changed)
def _forget(setting: str, **_: Any) -> None:
    if setting == "DATABASE_ROUTERS":
        _relayed.clear()


def _verify(using: str) -> None:
    if connections[using].vendor != "postgresql" or not (found := _table(using)):
        raise ImproperlyConfigured(
            f"The database {using!r} has no outbox table on its search path. Publish with using= one of "
            f"{databases()}, or let your router migrate the app 'outbox' there and run `manage.py migrate`."
        )
    count, schema, identity = found
    # A new thread has no tenant, like a relay's. Routers and search paths may both depend on that.
    aliases = _in_a_new_thread(databases)
    if using in aliases:
        if count > 1 and _in_a_new_thread(_relays_table, using) != identity:
            raise ImproperlyConfigured(
                f"This connection's search path leads to {schema}.outbox_event, which no relay reads. Keep one "
                f"outbox, in the schema that a new connection to {using!r} uses, and drop the outbox_* tables of "
                f"{schema} once you have saved their pending events. "
                f"With django-tenants, list 'outbox' in SHARED_APPS alone."
            )
        return
    for alias in aliases:  # Two aliases may be one database.
        with suppress(DatabaseError):
            if _in_a_new_thread(_relays_table, alias) == identity:
                return
    raise ImproperlyConfigured(
        f"No relay reads {schema}.outbox_event in the database {using!r}, since the router does not migrate the app "
        f"'outbox' there. Let it, or publish with using= one of {aliases}. "
        f"With django-tenants, list 'outbox' in SHARED_APPS alone."
    )


def _in_a_new_thread(function: Callable[..., T], *arguments: object) -> T:
    """An executor would refuse, once the main thread has ended."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    try:
        Thread(target=call).start()
    except RuntimeError as error:
        raise _ShuttingDown from error
    return future.result()


def _table(using: str) -> Any:
    with connections[using].cursor() as sql, connections[using].wrap_database_errors:
        sql.cursor.execute(_TABLE)  # Past Django's log, or a test's count of queries would depend on which ran first.
        return sql.cursor.fetchone()


def _relays_table(using: str) -> str | None:
    with closing(connections[using]) as database:
        # Past the pool, which may be empty, and whose connections keep the search path of their last user.
        chosen = database.settings_dict
        database.settings_dict = chosen | {"OPTIONS": chosen["OPTIONS"] | {"pool": None}}
        found = _table(using)
    return found[2] if found else None
