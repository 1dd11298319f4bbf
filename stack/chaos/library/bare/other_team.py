"""Another team's producer: plain JSON with no headers, at least once, and some of it twice on purpose."""

import os
import time
from contextlib import suppress
from random import Random
from typing import Any, NoReturn

import psycopg
from confluent_kafka import Producer

from stack.chaos.library.bare import FOREIGN_TOPIC


def run(random: Random) -> NoReturn:
    """After a kill or a lost connection, it sends the same records again."""
    servers = os.environ["KAFKA_BOOTSTRAP_SERVERS"]
    patient = {"enable.idempotence": True, "message.timeout.ms": 0, "reconnect.backoff.max.ms": 500}
    producer = Producer({"bootstrap.servers": servers, **patient})
    while True:
        with (
            suppress(psycopg.OperationalError),
            psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as database,
        ):
            while True:
                if rows := database.execute("SELECT * FROM unsent ORDER BY position LIMIT 1000").fetchall():
                    send(producer, rows + [row for row in rows if random.random() < 0.05])
                    database.execute("DELETE FROM unsent WHERE position = ANY(%s)", [[row[0] for row in rows]])
                time.sleep(0.2)
        time.sleep(0.2)


def send(producer: Producer, rows: list[Any]) -> None:
    errors = []
    for _, key, value in rows:
        producer.produce(FOREIGN_TOPIC, value, str(key), on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    if any(errors):
        raise SystemExit(f"Kafka refused a record: {next(filter(None, errors))}")
