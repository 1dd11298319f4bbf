"""The fourth consumer: a whole Django project, in which `run_consumer` does all the reading and committing."""

import os
from dataclasses import dataclass

import environ
from django.conf import settings
from django.core.management import execute_from_command_line
from django.db import connection

from outbox import Consumer, Event
from stack.lab.work import POLL_SIZE, work

consumer = Consumer("orderbox")


@dataclass(frozen=True)
class Numbered(Event, aggregate="lab", key="stream"):
    stream: str
    number: int


@consumer.on(Numbered)
def handle(event: Numbered) -> None:
    with connection.cursor() as sql:
        work(event.number, sql.execute)


if __name__ == "__main__":
    settings.configure(
        INSTALLED_APPS=["outbox"],
        DATABASES={"default": environ.Env().db_url("DATABASE_URL")},
        OUTBOX={"BOOTSTRAP_SERVERS": os.environ["KAFKA_BOOTSTRAP_SERVERS"], "CONSUMER_BATCH_SIZE": POLL_SIZE},
    )
    execute_from_command_line()
