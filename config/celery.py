import os
from contextlib import suppress
from typing import Any

from celery import Celery, beat, bootsteps, signals
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown
from kombu.exceptions import OperationalError

from config import telemetry

telemetry.import_redis_without_the_sdk()

from operations import celery_progress  # noqa: E402 - It imports Redis.

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")

app = Celery("orderbox")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()


@signals.setup_logging.connect
def leave_logging_to_django(**_: object) -> None:
    """With a receiver here, Celery sets up no logging of its own."""


class PromptConsumer(Consumer):
    def ensure_connected(self, conn: Any) -> Any:
        # Celery's own pauses grow to 30 s, and the worker would sleep through the end of a long outage.
        conn.ensure_connection(max_retries=None, interval_start=0.5, interval_max=1, callback=maybe_shutdown)
        return super().ensure_connected(conn)


class Scheduler(beat.Scheduler):
    """Celery's default also keeps its state in a pickled file."""

    def adjust(self, n: Any, drift: float = 0) -> Any:
        return n  # Celery wakes 10 ms before each tick, and spins through them.


class WorkerProgress(bootsteps.StartStopStep):
    """Its mark goes through the event loop and then the pool, so it ages if either is stuck, and not if beat is."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    ticker: Any = None

    def start(self, parent: Any) -> None:
        def mark() -> None:
            queues = list(parent.app.amqp.queues.consume_from)
            parent.pool.apply_async(celery_progress.record, ("worker", queues), callback=lambda _: None)

        self.ticker = parent.timer.call_repeatedly(2, mark)

    def stop(self, parent: Any) -> None:
        if self.ticker:
            self.ticker.cancel()


app.steps["consumer"].add(WorkerProgress)


@signals.worker_ready.connect
def tick_at_once(**_: object) -> None:
    """A worker starts a database's jobs on its first tick, and beat's next one may be seconds away."""
    for entry in app.conf.beat_schedule.values():
        if entry["task"] == "outbox.tasks.relay" and entry["options"]["queue"] in app.amqp.queues.consume_from:
            with suppress(OperationalError):
                app.send_task(entry["task"], entry["args"], **entry["options"])


@signals.beat_init.connect
def record_beat_progress(**_: object) -> None:
    def record(sender: str, **_: object) -> None:
        if sender == "operations.tasks.run_deadlines":  # The most frequent one.
            celery_progress.record("beat")

    signals.after_task_publish.connect(record, weak=False)
