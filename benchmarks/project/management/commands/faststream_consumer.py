import asyncio
from importlib import import_module
from typing import Any

from django.core.management.base import BaseCommand

from benchmarks.project.handlers import Sampled, record_all
from benchmarks.work import AGGREGATE_TYPE, BULK_SIZE
from outbox.conf import options
from outbox.kafka import broker


class Command(BaseCommand):
    help = "Consume with FastStream's batch subscriber. It commits offsets in the background."

    def handle(self, **_: Any) -> None:
        topic = broker.topic(AGGREGATE_TYPE)
        # By default librdkafka rests for a second whenever its queue has filled up.
        tuning = {"fetch.queue.backoff.ms": 10}
        kafka = import_module("faststream.confluent").KafkaBroker(
            options().bootstrap_servers, logger=None, config=tuning
        )

        def store(events: list[Sampled]) -> None:
            record_all(events)

        kafka.subscriber(topic, group_id=topic, auto_offset_reset="earliest", batch=True, max_records=BULK_SIZE)(store)
        asyncio.run(import_module("faststream").FastStream(kafka, logger=None).run())
