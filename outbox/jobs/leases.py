"""Gives each due row of a table to one attempt at a time, without a transaction held open.

A lease is a token in the column `lease` and a later time in `due_at`, so the row of a worker that died comes due again
by itself. All times are the database's, since workers' clocks differ.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from outbox.db import prepared
from outbox.transactions import atomic

MARGIN = timedelta(seconds=2)  # A lease covers one call and the write that follows it.
RENEWAL = "due_at = statement_timestamp() + %(term)s"


class LeaseLost(Exception):
    """The row is no longer this attempt's, so the attempt must stop."""


def terms(timeout: timedelta) -> dict[str, Any]:
    """The parameters of a claim or a renewal."""
    return {"lease": uuid4(), "term": timeout + MARGIN}


class Table(NamedTuple):
    name: str
    key: str

    def claim(self, changes: str, *, where: str = "true", limit: str = "1") -> str:
        """The statement that leases the rows which have been due longest. In `where`, a row is called `it`."""
        return f"""
            UPDATE {self.name} SET lease = %(lease)s, {RENEWAL}, {changes} WHERE {self.key} = ANY(ARRAY(
                SELECT {self.key} FROM {self.name} it WHERE due_at <= statement_timestamp() AND {where}
                ORDER BY due_at LIMIT {limit} FOR UPDATE SKIP LOCKED
            ))
        """

    @contextmanager
    def fenced(
        self, using: str, key: object, lease: UUID | None, changes: str = "lease = lease", **parameters: Any
    ) -> Iterator[None]:
        """A transaction that begins by locking and changing the row, provided that it still has this lease."""
        with atomic(using):
            with prepared.cursor(using) as sql:
                sql.execute(
                    f"UPDATE {self.name} SET {changes} WHERE {self.key} = %(key)s AND lease = %(lease)s",
                    parameters | {"key": key, "lease": lease},
                )
                if not sql.rowcount:
                    raise LeaseLost("The attempt has taken longer than its timeout, and another has taken over.")
            yield
