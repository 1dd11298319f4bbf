"""Which aliases are only another way to read a database. The settings and routers tell, so no server is asked."""

import re
from contextlib import suppress
from functools import cache
from typing import Any

from django.apps import apps
from django.core.signals import setting_changed
from django.db import connections, router
from django.dispatch import receiver

from outbox.runtime.threads import ShuttingDown, in_a_new_thread

_NAMED_SO = re.compile(r"replica(?!t)|standby|read.?only", re.IGNORECASE)
_READ_ONLY = re.compile(r"default_transaction_read_only[= ](on|true|yes|1)\b", re.IGNORECASE)
_DRAWS = 100  # The router in Django's documentation picks a replica at random.


def without_replicas(aliases: list[str], written: set[str]) -> list[str]:
    """An alias in `written`, or one that a router writes to, is never taken for a replica."""
    if len(aliases) < 2:
        return aliases
    read, routed_writes = _routes()
    written = written | routed_writes
    kept = [alias for alias in aliases if alias in written or not (alias in read or _is_marked(alias))]
    taken = {_address(alias) for alias in kept if alias in written}
    primaries = []
    for alias in kept:  # Of several aliases for one database, the first stands for it, unless another is written to.
        if alias in written or _address(alias) not in taken:
            primaries.append(alias)
            taken.add(_address(alias))
    return primaries or aliases


def _is_marked(alias: str) -> bool:
    chosen = connections.settings[alias]
    return bool(
        chosen["TEST"]["MIRROR"]
        or _NAMED_SO.search(alias)
        or _READ_ONLY.search(chosen["OPTIONS"].get("options", ""))
        or chosen["OPTIONS"].get("target_session_attrs") in ("standby", "prefer-standby", "read-only")
    )


def _address(alias: str) -> tuple[str, ...]:
    """The user and some options count, since they can lead to another schema."""
    chosen = connections.settings[alias]
    options = (
        chosen["OPTIONS"].get(name) for name in ("options", "service", "assume_role", "host", "hostaddr", "port")
    )
    return tuple(str(part or "") for part in (*(chosen[key] for key in ("HOST", "PORT", "NAME", "USER")), *options))


@cache
def _routes() -> tuple[set[str], set[str]]:
    """The aliases that the routers read from, and those that they write to."""
    try:
        return in_a_new_thread(_ask_routers)  # One that pins a thread to the primary after a write has not pinned this.
    except ShuttingDown:
        return _ask_routers()


def _ask_routers() -> tuple[set[str], set[str]]:
    models = [*apps.get_models(), *[apps.get_model("outbox.OutboxEvent")] * _DRAWS]
    read: set[str] = set()
    written: set[str] = set()
    for found, route in ((read, router.db_for_read), (written, router.db_for_write)):
        for model in models:
            with suppress(Exception):  # A router may refuse to answer without a tenant, or for a model of ours.
                found.add(route(model))
    return read, written


@receiver(setting_changed)
def _forget(setting: str, **_: Any) -> None:
    if setting == "DATABASE_ROUTERS":
        _routes.cache_clear()
