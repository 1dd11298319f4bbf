from typing import Any, Self

from django.db.backends.postgresql import base
from psycopg import ClientCursor, errors
from psycopg.pq import TransactionStatus

from outbox.db.pools import ChecksItsPool
from outbox.db.sockets import is_direct

PREPARE_AFTER = 2  # Runs of one statement on one connection.
MAX_PARAMETERS = 2**16 - 1  # PostgreSQL's limit.


class DatabaseWrapper(ChecksItsPool, base.DatabaseWrapper):
    def get_connection_params(self) -> dict[str, Any]:
        parameters = super().get_connection_params()
        if parameters["cursor_factory"] is base.ServerBindingCursor:  # type: ignore[attr-defined]
            parameters["cursor_factory"] = _Cursor
        return parameters

    def _configure_connection(self, connection: Any) -> bool:
        """With `server_side_binding`, prepare the ORM's statements too, unless a pooler forbids it."""
        chosen = self.settings_dict["OPTIONS"]
        if chosen.get("server_side_binding") and "prepare_threshold" not in chosen and is_direct(connection):
            connection.prepare_threshold = PREPARE_AFTER
        return bool(super()._configure_connection(connection))  # type: ignore[misc]


class _Cursor(base.ServerBindingCursor):  # type: ignore[name-defined,misc]
    """Does two things that would work with Django's usual binding, and fail with the server's."""

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        if params and len(params) > MAX_PARAMETERS:  # As from a long `__in`.
            query, params = ClientCursor(self.connection).mogrify(query, params), None
        try:
            super().execute(query, params, **options)
        except errors.FeatureNotSupported:
            # A migration may have changed the type of a prepared query's column. A rollback forgets such queries too.
            if self.connection.info.transaction_status != TransactionStatus.IDLE:
                raise
            super().execute("DEALLOCATE ALL", prepare=False)
            super().execute(query, params, **options)
        return self
