"""Refuses to write an event into an outbox table that no relay reads, and keeps relays off a copy of one."""

import logging
from collections import Counter
from contextlib import closing, suppress
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.db import DatabaseError, connections, router, transaction
from django.dispatch import receiver

from outbox.db.aliases import databases
from outbox.db.probes import Probe
from outbox.runtime.threads import ShuttingDown, in_a_new_thread

logger = logging.getLogger(__name__)

# How many outboxes the database has, the name of the one on the search path, and what tells it from any other.
_TABLE = """
    SELECT (SELECT count(*) FROM pg_class WHERE relname = 'outbox_event'), relnamespace::regnamespace::text,
           concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_database(), oid)
    FROM pg_class WHERE oid = to_regclass('outbox_event')
"""
# What a standby shares with its primary, and whether a relay could work through this connection.
_ORIGINAL = """
    SELECT concat_ws(' ', system_identifier, current_database(), outbox::oid),
           current_setting('transaction_read_only') = 'off' AND has_table_privilege(outbox, 'UPDATE')
    FROM pg_control_system(), to_regclass('outbox_event') AS outbox
"""

_relayed: set[tuple[str, int | None]] = set()


def require_relayed(using: str, written_to: int | None = None) -> None:
    """Raise unless a relay reads the outbox on this connection's search path. A process asks once for each table.

    The search path can change between any two statements, so a writer calls this again with the oid of the table
    that it has written to. A refusal then dooms the transaction, as a failed statement would.
    """
    if (using, written_to) in _relayed:
        return
    try:
        _verify(using)
    except ShuttingDown:
        return  # A last event is better written unchecked than refused.
    except Exception:
        if written_to:
            transaction.set_rollback(True, using=using)
        raise
    _relayed.add((using, written_to))


def writable_databases() -> list[str]:
    """`databases()`, less any replica that the settings do not show to be one.

    Only aliases that share a database's name are asked. One is left out only if another can write to its very table,
    so a primary that is read-only during a failover stays in, and so does a server that does not answer.
    """
    names = {alias: connections.settings[alias]["NAME"] for alias in databases()}
    counts = Counter(names.values())
    probes = {alias: Probe(_original, alias) for alias, name in names.items() if counts[name] > 1}
    answers = {alias: probe.value for alias, probe in probes.items() if not probe.error and probe.value}
    primaries = {table: alias for alias, (table, writable) in answers.items() if writable}
    for alias, (table, writable) in answers.items():
        if not writable and table in primaries:
            logger.info("%s is a replica of %s, and is left alone", alias, primaries[table])
            del names[alias]
    return list(names)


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
    aliases = in_a_new_thread(databases)
    if using in aliases:
        if count > 1 and in_a_new_thread(_relays_table, using) != identity:
            raise ImproperlyConfigured(
                f"This connection's search path leads to {schema}.outbox_event, which no relay reads. Keep one "
                f"outbox, in the schema that a new connection to {using!r} uses, and drop the outbox_* tables of "
                f"{schema} once you have saved their pending events. "
                f"With django-tenants, list 'outbox' in SHARED_APPS alone."
            )
        return
    for alias in aliases:  # Two aliases may be one database.
        with suppress(DatabaseError):
            if in_a_new_thread(_relays_table, alias) == identity:
                return
    if in_a_new_thread(router.allow_migrate, using, "outbox"):
        raise ImproperlyConfigured(
            f"No relay reads the outbox of {using!r}, which the settings show to be a read replica. Publish with "
            f'using= one of {aliases}. If it is no replica, see "Read replicas" in docs/adopting.md.'
        )
    raise ImproperlyConfigured(
        f"No relay reads {schema}.outbox_event in the database {using!r}, since the router does not migrate the app "
        f"'outbox' there. Let it, or publish with using= one of {aliases}. "
        f"With django-tenants, list 'outbox' in SHARED_APPS alone."
    )


def _table(using: str) -> Any:
    with connections[using].cursor() as sql, connections[using].wrap_database_errors:
        sql.cursor.execute(_TABLE)  # Past Django's log, or a test's count of queries would depend on which ran first.
        return sql.cursor.fetchone()


def _original(using: str) -> Any:
    with connections[using].cursor() as sql:
        sql.execute(_ORIGINAL)
        return sql.fetchone()


def _relays_table(using: str) -> str | None:
    with closing(connections[using]) as database:
        # Past the pool, which may be empty, and whose connections keep the search path of their last user.
        chosen = database.settings_dict
        database.settings_dict = chosen | {"OPTIONS": chosen["OPTIONS"] | {"pool": None}}
        found = _table(using)
    return found[2] if found else None
