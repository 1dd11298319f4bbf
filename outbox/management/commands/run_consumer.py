from contextlib import closing
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser

from outbox import consumers
from outbox.inbox.reader import Reader
from outbox.workers import repeat, stop_on_signal


class Command(BaseCommand):
    help = "Run one consumer. Start it several times to share its partitions."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", choices=sorted(consumers.registry))

    def handle(self, *, name: str, **_: Any) -> None:
        stop = stop_on_signal()
        with closing(Reader(consumers.registry[name])) as reader:
            try:
                repeat(reader.run_once, worker=f"The consumer {name}", stop=stop)
            except ImproperlyConfigured as error:
                raise CommandError(error) from error
