import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from outbox.conf import databases, options
from outbox.errors import is_outage
from outbox.relay.modes import relay_for
from outbox.wakeups import Listener
from outbox.workers import repeat, stop_on_signal


class Command(BaseCommand):
    help = "Publish committed events to Kafka or, under Debezium, mark those that have arrived."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--once", action="store_true", help="Stop when nothing is left to send.")
        parser.add_argument("--database", action="append", choices=databases(), help="Default: every outbox.")

    def handle(self, *, once: bool, database: list[str] | None, **_: Any) -> None:
        aliases = database or databases()
        if once:
            for alias in aliases:
                self.stdout.write(f"{alias}: {_drain(alias)} events")
            return
        stop = stop_on_signal()
        # A thread each, so that an outage of one database does not hold up the others.
        with ThreadPoolExecutor(len(aliases)) as threads:
            list(threads.map(lambda alias: _serve(alias, stop), aliases))


def _drain(using: str) -> int:
    with closing(relay_for(using)) as relay:
        try:
            return sum(iter(relay.run_once, 0))
        except Exception as error:
            if is_outage(error):
                raise CommandError(f"{using}: {error}") from error
            raise


def _serve(using: str, stop: threading.Event) -> None:
    with closing(relay_for(using)) as relay, closing(Listener(using)) as wakeups:

        def step() -> None:
            if not relay.run_once():
                wakeups.wait(options().poll_interval)

        try:
            repeat(step, worker=f"The relay of {using}", stop=stop)
        finally:
            stop.set()  # A process that had lost one thread would look healthy and relay nothing for that database.
