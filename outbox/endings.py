"""Aggregates that have ended, whose counters and consumers' progress can be purged.

Those rows keep a number from being used twice, and a repeat from taking effect. Once they are gone, the project's own
row takes their place: it shows that the aggregate had ended before the horizon, up to which the clean-up has come.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import connections
from django.db.models import QuerySet
from django.utils import timezone

from outbox.messages import events, numbers

__all__ = ["declare"]

Aggregate = tuple[str, str]

COUNTERS = ""  # In place of a consumer's name.
CACHE_SECONDS = 0.5  # The clean-up waits longer than this between moving a horizon and deleting behind it.

_HORIZONS = """
    SELECT consumer, aggregate_type, before AT TIME ZONE 'UTC' FROM outbox_horizon WHERE before IS NOT NULL
"""
# The update changes nothing; it keeps the clean-up from deleting a counter that is still there.
_RENEW = """
    INSERT INTO outbox_counter (aggregate_type, aggregate_id, sequence) SELECT *, %s FROM unnest(%s::text[], %s::text[])
    ON CONFLICT (aggregate_type, aggregate_id) DO UPDATE SET sequence = outbox_counter.sequence
"""


@dataclass(frozen=True)
class Ending:
    rows: QuerySet[Any]
    key: str
    at: str

    def among(self, keys: Iterable[str], using: str, *, before: datetime) -> set[str]:
        """Those of the keys whose aggregates had ended by then."""
        meta, texts = self.rows.model._meta, {}
        field = meta.pk if self.key == "pk" else meta.get_field(self.key)
        for key in keys:
            with suppress(ValidationError):  # Anybody can write any key to a topic.
                texts[field.to_python(key)] = key
        before = before if settings.USE_TZ or timezone.is_naive(before) else timezone.make_naive(before)
        found = self.rows.using(using).filter(**{f"{self.key}__in": list(texts), f"{self.at}__lt": before})
        return {texts[value] for value in found.values_list(self.key, flat=True) if value in texts}


registry: dict[tuple[str, str], Ending] = {}  # By database and aggregate type.
_horizons: dict[str, tuple[float, dict[tuple[str, str], datetime]]] = {}


def declare(*aggregate_types: str, ended: QuerySet[Any], at: str, key: str = "pk", using: str = "default") -> None:
    """Let the clean-up purge what this database keeps about these types of aggregate, once one has ended.

    `ended` selects your rows of those that have. They have to stay in it for ever. The field `key` holds the
    aggregate's id, and the field `at` a time that no longer changes, such as its end or its creation.
    """
    if not (aggregate_types and all(isinstance(it, str) for it in aggregate_types) and isinstance(ended, QuerySet)):
        raise TypeError('Call it as declare("order", ended=Order.objects.filter(status="closed"), at="closed_at").')
    for name in {key, at} - {"pk"}:
        ended.model._meta.get_field(name)
    for aggregate_type in aggregate_types:
        if (using, aggregate_type) in registry:
            raise ValueError(f"The end of {aggregate_type!r} in {using!r} is already declared.")
        registry[using, aggregate_type] = Ending(ended, key, at)


def of_streams(using: str) -> dict[str, Ending]:
    """A named topic that several aggregate types share is left alone, since they share its numbers too."""
    declared = {aggregate_type: it for (alias, aggregate_type), it in registry.items() if alias == using}
    users = defaultdict(set)
    for kind in list(events.registry.values()):
        users[kind._meta.stream].add(kind._meta.aggregate)
    return declared | {
        stream: declared[name] for stream, (name, *others) in users.items() if name in declared and not others
    }


def purged(using: str, consumer: str, aggregates: Iterable[Aggregate]) -> dict[Aggregate, datetime]:
    """Those whose rows may have been purged, each with its horizon."""
    if not any(alias == using for alias, _ in registry):
        return {}
    keys = defaultdict(list)
    for stream, key in aggregates:
        keys[stream].append(key)
    return {
        (stream, key): horizon
        for stream in keys
        if (horizon := _horizons_of(using).get((consumer, stream))) and (ending := of_streams(using).get(stream))
        for key in ending.among(keys[stream], using, before=horizon)
    }


def renew_counters(using: str, aggregates: Iterable[Aggregate]) -> None:
    """Call this before publishing, or a purged counter would start again at 1."""
    if found := sorted(purged(using, COUNTERS, aggregates)):
        with connections[using].cursor() as sql:
            sql.execute(_RENEW, [numbers.before_a_fresh_start(), *map(list, zip(*found, strict=True))])


def _horizons_of(using: str) -> dict[tuple[str, str], datetime]:
    asked_at, known = _horizons.get(using, (-CACHE_SECONDS, {}))
    if (now := time.monotonic()) - asked_at >= CACHE_SECONDS:
        with connections[using].cursor() as sql:
            sql.execute(_HORIZONS)
            known = {(consumer, stream): before.replace(tzinfo=UTC) for consumer, stream, before in sql.fetchall()}
        _horizons[using] = now, known
    return known
