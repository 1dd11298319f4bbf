"""Three consumers that keep their effects in PostgreSQL and their offset in Kafka. Do not copy them."""

import json
import os
from collections.abc import Callable

import psycopg
from kafka import KafkaConsumer

from stack.lab.work import POLL_SIZE, TOPIC, work

Handler = Callable[[int], None]


def auto_commit(handle: Handler) -> None:
    kafka = subscribe(enable_auto_commit=True, auto_commit_interval_ms=5000)
    while True:
        for number in poll(kafka):
            handle(number)


def commit_after(handle: Handler) -> None:
    kafka = subscribe(enable_auto_commit=False)
    while True:
        for number in poll(kafka):
            handle(number)
        kafka.commit()


def commit_before(handle: Handler) -> None:
    kafka = subscribe(enable_auto_commit=False)
    while True:
        numbers = poll(kafka)
        kafka.commit()
        for number in numbers:
            handle(number)


def subscribe(**options: object) -> KafkaConsumer:
    return KafkaConsumer(
        TOPIC,
        bootstrap_servers=os.environ["KAFKA_BOOTSTRAP_SERVERS"],
        group_id=os.environ["LAB_CONSUMER"],
        auto_offset_reset="earliest",
        max_poll_records=POLL_SIZE,
        session_timeout_ms=6000,  # By default, the second consumer would wait 45 s for the dead one's partition.
        heartbeat_interval_ms=1000,
        **options,
    )


def poll(kafka: KafkaConsumer) -> list[int]:
    return [json.loads(record.value)["number"] for batch in kafka.poll(timeout_ms=500).values() for record in batch]


if __name__ == "__main__":
    consumers = {"auto-commit": auto_commit, "commit-after": commit_after, "commit-before": commit_before}
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as database:
        consumers[os.environ["LAB_CONSUMER"]](lambda number: work(number, database.execute))
