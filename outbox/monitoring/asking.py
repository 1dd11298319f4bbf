"""Asks servers for a probe or a scrape, which logs a failure and goes on."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import TypeVar, cast

from django.db import DEFAULT_DB_ALIAS, connections

from outbox.db.aliases import databases
from outbox.db.probes import Probe, ping
from outbox.runtime.workers import OutageLog

T = TypeVar("T")


def ask(purpose: str, calls: Mapping[str, Callable[[], T]], *, timeout: float) -> dict[str, T]:
    """The answers of those calls that succeed in time. Any failure is logged, and hides no other answer."""
    probes = {name: Probe(call, name=f"{purpose} of {name}", patience=timeout) for name, call in calls.items()}
    answers = {}
    for name, probe in probes.items():
        outages = _outages(f"{purpose} of {name}")
        if isinstance(error := probe.error, Exception):
            outages.failed(error)
        else:
            outages.succeeded()
            answers[name] = cast(T, probe.value)
    return answers


def unreachable_databases() -> list[str]:
    """Those of `default` and the outboxes' databases that do not answer within 2 s."""
    aliases = [it for it in dict.fromkeys([DEFAULT_DB_ALIAS, *databases()]) if connections[it].vendor != "unknown"]
    answers = ask("The readiness check", {alias: partial(ping, alias) for alias in aliases}, timeout=2)
    return [alias for alias in aliases if alias not in answers]


@cache
def _outages(name: str) -> OutageLog:
    return OutageLog(name)
