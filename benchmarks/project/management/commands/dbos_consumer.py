import json
import os
from importlib import import_module
from typing import Any

from django.core.management.base import BaseCommand

from benchmarks.project.models import Effect
from benchmarks.work import AGGREGATE_TYPE
from outbox.conf import options
from outbox.kafka import broker


class Command(BaseCommand):
    help = "Consume with DBOS: a workflow for each message, whose transaction takes effect once."

    def handle(self, **_: Any) -> None:
        dbos, sqlalchemy = import_module("dbos"), import_module("sqlalchemy")
        url, topic = os.environ["BENCH_DATABASE_URL"].replace("postgres:", "postgresql:"), broker.topic(AGGREGATE_TYPE)
        # In order, each partition has one workflow at a time, and by default its queue is polled once a second.
        tuning = {"kafka_queue_polling_interval_sec": 0.005, "log_level": "ERROR"}
        dbos.DBOS(config={"name": "bench", "system_database_url": url, **tuning})
        database = dbos.SQLAlchemyDatasource.create(url)
        insert = sqlalchemy.text(f"INSERT INTO {Effect._meta.db_table} (name, number) VALUES (:name, :number)")

        def store(name: str, number: int) -> None:
            database.sql_session().execute(insert, {"name": name, "number": number})

        store_once = database.transaction(isolation_level="READ COMMITTED")(store)

        def consume(message: Any) -> None:
            event = json.loads(message.value)
            store_once(event["name"], int(event["round"]))

        kafka = {"bootstrap.servers": options().bootstrap_servers, "group.id": topic}
        dbos.DBOS.kafka_consumer(kafka, [topic], ordering="partition")(dbos.DBOS.workflow()(consume))
        dbos.DBOS.launch()
        input()
