"""Events in the outbox of another schema. `publish` refuses to leave any there, but an older process may have."""

import logging
from functools import cache

from django.db import connections

logger = logging.getLogger(__name__)

_OTHER_SCHEMAS = """
    SELECT event.relnamespace::regnamespace::text FROM pg_class event JOIN pg_class beat USING (relnamespace)
    WHERE (event.relname, beat.relname) = ('outbox_event', 'outbox_heartbeat') AND event.oid <> 'outbox_event'::regclass
      AND has_schema_privilege(event.relnamespace, 'USAGE')
      AND has_table_privilege(event.oid, 'SELECT') AND has_table_privilege(beat.oid, 'SELECT')
"""
# An outbox with a heartbeat belongs to another project, which has a relay of its own.
_UNSENT = """
    SELECT count(*) FROM {0}.outbox_event WHERE status = 'PENDING' AND NOT EXISTS (SELECT FROM {0}.outbox_heartbeat)
"""


@cache
def report(using: str) -> None:
    """Log them, once in a process."""
    with connections[using].cursor() as sql:
        sql.execute(_OTHER_SCHEMAS)
        for (schema,) in sql.fetchall():
            sql.execute(_UNSENT.format(schema))
            if count := sql.fetchone()[0]:
                logger.error("%d events wait in %s.outbox_event of %s, which no relay reads", count, schema, using)
