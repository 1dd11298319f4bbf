from functools import partial

from django.db import DEFAULT_DB_ALIAS, connections

from operations import probes
from outbox.conf import databases

TIMEOUT = 2


def unreachable_databases() -> list[str]:
    aliases = list(dict.fromkeys([DEFAULT_DB_ALIAS, *databases()]))
    answers = probes.ask("The readiness check", {alias: partial(_ping, alias) for alias in aliases}, timeout=TIMEOUT)
    return [alias for alias in aliases if alias not in answers]


def _ping(alias: str) -> None:
    with connections[alias].cursor() as sql:
        sql.execute("SELECT 1")
