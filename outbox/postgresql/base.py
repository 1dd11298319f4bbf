from django.db.backends.postgresql import base

from outbox.pools import ChecksItsPool


class DatabaseWrapper(ChecksItsPool, base.DatabaseWrapper):
    pass
