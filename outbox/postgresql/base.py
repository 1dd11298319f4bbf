from typing import Any

from django.db.backends.postgresql import base

from outbox.pools import ChecksItsPool
from outbox.sockets import is_direct

PREPARE_AFTER = 2  # Runs of one statement on one connection.


class DatabaseWrapper(ChecksItsPool, base.DatabaseWrapper):
    def _configure_connection(self, connection: Any) -> bool:
        """With `server_side_binding`, prepare the ORM's statements too, unless a pooler forbids it."""
        chosen = self.settings_dict["OPTIONS"]
        if chosen.get("server_side_binding") and "prepare_threshold" not in chosen and is_direct(connection):
            connection.prepare_threshold = PREPARE_AFTER
        return bool(super()._configure_connection(connection))  # type: ignore[misc]
