"""One scrape: every source is asked at once, and one that fails hides only its own metrics."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

from django.db import connections, transaction
from django.http import HttpResponse

from outbox.db.aliases import databases, withheld_databases
from outbox.inbox import consumers, lag
from outbox.inbox.consumers import Consumer
from outbox.kafka.client import Log, Partition
from outbox.monitoring import asking, figures, hooks
from outbox.monitoring.catalogue import COUNTERS, GAUGES, PREFIX, Reading
from outbox.monitoring.metrics import readers

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Seconds. Together they are well within the 10 s that Prometheus allows a scrape by default.
TIMEOUT = 3
LAG_TIMEOUT = 1

Read = Callable[[], Iterable[Reading]]


@dataclass(frozen=True)
class Scope:
    """What a scrape covers: the whole project, or the part that one process works on."""

    outboxes: Sequence[str] = ()
    jobs: Sequence[str] = ()
    consumers: Sequence[Consumer] = ()
    gauges: Sequence[hooks.Gauge] = ()


def metrics_response() -> HttpResponse:
    """Every metric of the project, for a view that has checked who asks."""
    aliases = databases()
    reading = [consumer for consumer in consumers.registry.values() if consumer.using in aliases]
    gauges = [gauge for gauge in hooks.gauges.values() if gauge.source not in withheld_databases()]
    scope = Scope(aliases, aliases, reading, gauges)
    return HttpResponse(as_text(read(scope)), content_type=CONTENT_TYPE)


def read(scope: Scope) -> list[Reading]:
    parts: dict[str, list[Read]] = defaultdict(list)
    for alias in scope.outboxes:
        parts[alias].append(partial(readers.of_outbox, alias))
    for alias in scope.jobs:
        parts[alias].append(partial(readers.of_jobs, alias))
    for consumer in scope.consumers:
        parts[consumer.using].append(partial(readers.of_consumer, consumer))
    sources: dict[str, Callable[[], Any]] = {name: partial(_of_source, name, it) for name, it in parts.items()}
    if scope.outboxes or scope.consumers:
        sources["kafka"] = partial(figures.logs_for, list(scope.consumers))
    # Each by itself, so that a fault in one of the project's gauges hides no other metric.
    own = {f"gauge {it.name}": it for it in scope.gauges}
    sources |= {key: partial(_of_source, it.source, [partial(readers.of_gauge, it)]) for key, it in own.items()}

    answers = asking.ask("The scrape", sources, timeout=TIMEOUT)
    is_up: dict[str, bool] = defaultdict(lambda: True)
    for key in sources:
        is_up[own[key].source if key in own else key] &= key in answers
    readings = [Reading("source_up", up, {"source": name}) for name, up in is_up.items()]
    logs = answers.pop("kafka", None)
    readings += [reading for answer in answers.values() for reading in answer]
    if logs is not None:
        # Lag takes Kafka and a database. Asked in one step, either's outage would be blamed on both.
        lags = {it.name: partial(lag.unread, it, logs) for it in scope.consumers if it.using in answers}
        unread = asking.ask("Reading the lag", lags, timeout=LAG_TIMEOUT)
        readings += [Reading("consumer_lag_messages", count, {"consumer": name}) for name, count in unread.items()]
        readings += _missing_topics(scope.consumers, logs)
    unused = _ages_of_the_unused(scope.consumers, logs or {})
    return [reading for reading in readings if reading not in unused]


def as_text(readings: list[Reading]) -> bytes:
    from prometheus_client import Metric, generate_latest  # Most processes are never scraped.

    families = {name: Metric(PREFIX + name, text, "gauge") for name, text in GAUGES.items()}
    families |= {name: Metric(PREFIX + name, text, "counter") for name, text in COUNTERS.items()}
    families |= {it.name: Metric(it.name, it.help, "gauge") for it in hooks.gauges.values()}
    for name, value, labels in readings:
        families[name].add_sample(families[name].name + ("_total" if name in COUNTERS else ""), labels, value)
    collector: Any = SimpleNamespace(collect=families.values)
    return generate_latest(collector)


def _of_source(name: str, parts: list[Read]) -> list[Reading]:
    if name not in databases():
        return [reading for part in parts for reading in part()]
    with transaction.atomic(using=name), connections[name].cursor() as sql:
        sql.execute("SET LOCAL statement_timeout = '3s'")  # Or scrapes would pile up behind a locked table.
        return [reading for part in parts for reading in part()]


def _missing_topics(reading: Sequence[Consumer], logs: dict[Partition, Log]) -> list[Reading]:
    return [
        Reading("consumer_topic_missing", topic in missing, {"consumer": consumer.name, "topic": topic})
        for consumer in reading
        for missing in [figures.missing_topics(consumer, logs)]
        for topic in consumer._topics()
    ]


def _ages_of_the_unused(reading: Sequence[Consumer], logs: dict[Partition, Log]) -> list[Reading]:
    """A consumer that has never worked, and reads only other teams' topics that are not there, has not stalled."""
    present = {topic for topic, _ in logs}
    return [
        Reading("consumer_progress_age_seconds", math.inf, {"consumer": consumer.name})
        for consumer in reading
        if not consumer._aggregate_types() and present.isdisjoint(consumer._topics())
    ]
