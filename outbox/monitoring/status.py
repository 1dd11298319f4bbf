"""Everything's state at one moment. Each server is asked by itself, so one that is down hides only its own part."""

from dataclasses import dataclass
from importlib import import_module

from outbox.conf import options
from outbox.db.aliases import databases
from outbox.db.probes import Probe
from outbox.debezium import health
from outbox.inbox import consumers, lag
from outbox.inbox.consumers import Consumer
from outbox.jobs import status as job_status
from outbox.kafka.client import Log, Partition
from outbox.monitoring import figures, hooks


@dataclass(frozen=True)
class Reader:
    consumer: Consumer
    status: Probe[figures.ConsumerStatus]
    lag_by_topic: Probe[dict[str, int] | None]
    kafka: Probe[dict[Partition, Log]]

    @classmethod
    def ask(cls, consumer: Consumer, kafka: Probe[dict[Partition, Log]]) -> "Reader":
        return cls(consumer, Probe(figures.of_consumer, consumer), Probe(_lag, consumer, kafka), kafka)

    @property
    def missing_topics(self) -> list[str]:
        return [] if self.kafka.value is None else figures.missing_topics(self.consumer, self.kafka.value)

    @property
    def lag(self) -> int | None:
        by_topic = self.lag_by_topic.value
        return None if by_topic is None else sum(by_topic.values())


class Status:
    def __init__(self) -> None:
        reading = [consumer for _, consumer in sorted(consumers.registry.items()) if consumer.using in databases()]
        # Imported here, so that the time it takes is not held against the registry.
        registry = import_module("outbox.messages.avro.registry") if options().schema_registry_url else None
        self.kafka = Probe(figures.logs_for, reading)
        self.registry = Probe(registry.ping) if registry else None
        self.outboxes = {alias: Probe(figures.of_outbox, alias) for alias in databases()}
        self.jobs = {alias: Probe(job_status.of_database, alias) for alias in databases()}
        self.debezium = [Probe(health.check, alias) for alias in databases()]
        self.readers = [Reader.ask(consumer, self.kafka) for consumer in reading]
        self.of_the_project = {name: Probe(call, name=f"The check of {name}") for name, call in hooks.checks.items()}

    @property
    def connectors(self) -> list[health.Health]:
        return [probe.value for probe in self.debezium if probe.value]


def _lag(consumer: Consumer, kafka: Probe[dict[Partition, Log]]) -> dict[str, int] | None:
    if (logs := kafka.value) is None:
        return None
    return {
        topic: lag.unread(consumer, {partition: log for partition, log in logs.items() if partition[0] == topic})
        for topic in consumer._topics()
    }
