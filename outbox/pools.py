"""A database connection from a pool that recovers at once."""

from typing import Any

from psycopg import OperationalError

ATTEMPTS = 3


class ChecksItsPool:
    """A mixin for Django's PostgreSQL backend, which checks a pooled connection in place of CONN_HEALTH_CHECKS.

    The pool's own check sleeps 1, 2 and 4 s between one dead connection and the next. After a restart or a failover
    they are all dead, and callers would run out of time in front of a healthy database.
    """

    def get_new_connection(self: Any, conn_params: dict[str, Any]) -> Any:
        pool, attempts = self.pool, ATTEMPTS
        while True:
            connection = super().get_new_connection(conn_params)  # type: ignore[misc]
            try:
                if pool:
                    pool.check_connection(connection)
            except BaseException as error:
                pool.putconn(connection)
                attempts -= 1
                if not (attempts and isinstance(error, OperationalError)):
                    raise
                pool.drain()  # Unchecked, since each check of a host that has vanished takes the whole TCP timeout.
            else:
                return connection
