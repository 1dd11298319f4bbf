import math
from collections.abc import Callable
from functools import partial

from prometheus_client import Metric
from prometheus_client.registry import Collector

from operations import celery_progress, probes, status
from operations.metrics import readers
from operations.metrics.catalogue import Reading, families
from outbox import broker, consumers
from outbox.conf import databases
from outbox.inbox import lag
from outbox.inbox.client import Log, Partition

# Seconds. Together they are well within the 10 s that Prometheus allows a scrape by default.
TIMEOUT = 3
LAG_TIMEOUT = 1


class Scrape(Collector):
    def collect(self) -> list[Metric]:
        sources: dict[str, Callable[[], list[Reading] | dict[Partition, Log]]] = {
            **{alias: partial(readers.of_database, alias) for alias in databases()},
            "kafka": partial(lag.logs, consumers.registry.values()),
            "redis": _celery,
        }
        answers = probes.ask("The scrape", sources, timeout=TIMEOUT)
        readings = [Reading("source_up", name in answers, {"source": name}) for name in sources]
        parts = [answer for answer in answers.values() if isinstance(answer, list)]
        if isinstance(logs := answers.get("kafka"), dict):
            # Lag takes Kafka and a database. Asked in one step, either's outage would be blamed on both.
            lags = {alias: partial(_lags, alias, logs) for alias in databases() if alias in answers}
            parts += probes.ask("Reading the lag", lags, timeout=LAG_TIMEOUT).values()
            parts.append(_missing_topics(logs))
        unused = _ages_of_the_unused(logs if isinstance(logs, dict) else {})
        return families(readings + [reading for part in parts for reading in part if reading not in unused])


def _missing_topics(logs: dict[Partition, Log]) -> list[Reading]:
    return [
        Reading("consumer_topic_missing", topic in missing, {"consumer": name, "topic": topic})
        for name, consumer in consumers.registry.items()
        for missing in [status.missing_topics(consumer, logs)]
        for topic in broker.topics_of(consumer)
    ]


def _ages_of_the_unused(logs: dict[Partition, Log]) -> list[Reading]:
    """A consumer that has never worked, and reads only other teams' topics that are not there, has not stalled."""
    present = {topic for topic, _ in logs}
    return [
        Reading("consumer_progress_age_seconds", math.inf, {"consumer": name})
        for name, consumer in consumers.registry.items()
        if not consumer._aggregate_types() and present.isdisjoint(broker.topics_of(consumer))
    ]


def _lags(alias: str, logs: dict[Partition, Log]) -> list[Reading]:
    return [
        Reading("consumer_lag_messages", lag.unread(consumer, logs), {"consumer": consumer.name})
        for consumer in readers.consumers_of(alias)
    ]


def _celery() -> list[Reading]:
    return [
        Reading("celery_progress_age_seconds", celery_progress.age(role), {"process": role})
        for role in celery_progress.ROLES
    ]
