"""Which of a project's databases hold an outbox."""

from collections.abc import Callable, Iterable

from django.db import connections, router

from outbox.db.replicas import without_replicas

# Each returns aliases that the project writes to, which are therefore never taken for replicas.
known_primaries: list[Callable[[], Iterable[str]]] = []


def databases() -> list[str]:
    """The aliases of the databases that hold an outbox. A read replica only shows another's."""
    postgresql = (alias for alias in connections if connections[alias].vendor == "postgresql")
    migrated = [alias for alias in postgresql if router.allow_migrate(alias, "outbox")]
    return without_replicas(migrated, written={alias for aliases in known_primaries for alias in aliases()})


def withheld_databases() -> list[str]:
    """The aliases that would hold an outbox, but which this process has been given no settings for."""
    unset = (alias for alias in connections if connections[alias].vendor == "unknown")
    return [alias for alias in unset if router.allow_migrate(alias, "outbox")]
