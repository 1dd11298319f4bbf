from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from outbox.conf import databases
from outbox.retention import clean_up


class Command(BaseCommand):
    help = "Delete sent events and processed ids that are past their retention, for projects without Celery beat."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--database", action="append", choices=databases(), help="Default: every outbox.")

    def handle(self, *, database: list[str] | None, **_: Any) -> None:
        for alias in database or databases():
            self.stdout.write(f"{alias}: " + ", ".join(f"{count} {kind}" for kind, count in clean_up(alias).items()))
