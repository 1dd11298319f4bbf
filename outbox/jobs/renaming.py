"""Gives the jobs that are stored under an earlier name today's, so that keys, limits and `cancel` cover them too."""

from collections.abc import Sequence

from django.db import connections

BATCH_SIZE = 2000

# Each condition has its index.
_OF_A_KEY = "key = %(key)s AND key <> '' AND state IN ('scheduled', 'running', 'dead') FOR UPDATE"
_UNFINISHED = f"due_at IS NOT NULL LIMIT {BATCH_SIZE} FOR UPDATE SKIP LOCKED"
_DEAD = f"state = 'dead' LIMIT {BATCH_SIZE} FOR UPDATE SKIP LOCKED"

_LOCK = "SELECT position FROM outbox_job WHERE name = %(former)s AND "
# A key has one waiting job, and the one that was enqueued later replaces the other.
_REPLACE = """
    DELETE FROM outbox_job WHERE started_at IS NULL AND position IN (
        SELECT CASE WHEN former.created_at > today.created_at THEN today.position ELSE former.position END
        FROM outbox_job former JOIN outbox_job today USING (key)
        WHERE former.position = ANY(%(positions)s) AND former.started_at IS NULL
        AND key <> '' AND today.name = %(name)s AND today.started_at IS NULL
    )
"""
_RENAME = "UPDATE outbox_job SET name = %(name)s WHERE position = ANY(%(positions)s)"


def adopt(using: str, name: str, was: Sequence[str], key: str = "") -> int:
    """Rename one key's jobs, or else a batch of any, in the open transaction. Return how many there were."""
    count = 0
    with connections[using].cursor() as sql:
        for former in was:
            for which in [_OF_A_KEY] if key else [_UNFINISHED, _DEAD]:
                sql.execute(_LOCK + which, {"former": former, "key": key})
                if positions := [position for (position,) in sql.fetchall()]:
                    sql.execute(_REPLACE, {"name": name, "positions": positions})
                    sql.execute(_RENAME, {"name": name, "positions": positions})
                count += len(positions)
    return count
