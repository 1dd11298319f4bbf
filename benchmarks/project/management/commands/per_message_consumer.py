import json
from contextlib import suppress
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import IntegrityError, transaction
from kafka import KafkaConsumer

from benchmarks.project.handlers import Sampled, record
from benchmarks.project.models import Position, Seen
from benchmarks.work import AGGREGATE_TYPE
from outbox.kafka import broker


class Command(BaseCommand):
    help = "Consume with a transaction for each message, which holds its id, its number, its offset and its effect."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--ids-only", action="store_true", help="Check no order, and keep offsets in Kafka alone.")

    def handle(self, *, ids_only: bool, **_: Any) -> None:
        own = {"enable_auto_commit": False, "auto_offset_reset": "earliest", "metrics_enabled": False}
        topic = broker.topic(AGGREGATE_TYPE)
        kafka = KafkaConsumer(topic, **broker.client_options(group_id=topic, **own))
        while True:
            for batch in kafka.poll(timeout_ms=500).values():
                for message in batch:
                    headers = dict(message.headers)
                    with suppress(IntegrityError), transaction.atomic():
                        Seen.objects.create(id=headers["ce_id"].decode())
                        if not ids_only:
                            _advance(message.key.decode(), int(headers["ce_sequence"]))
                            _advance(f"partition {message.partition}", message.offset + 1)
                        record(Sampled(**json.loads(message.value)))
            kafka.commit()


def _advance(name: str, number: int) -> None:
    if number == 1:
        Position.objects.create(name=name, number=1)
    elif not Position.objects.filter(name=name, number=number - 1).update(number=number):
        raise CommandError(f"Number {number} of {name} is out of turn.")
