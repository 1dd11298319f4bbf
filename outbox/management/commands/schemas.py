from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from outbox.avro import history, registry
from outbox.avro.history import History
from outbox.avro.schemas import SchemaError
from outbox.conf import options
from outbox.errors import Unavailable
from outbox.placement import writable_databases


class Command(BaseCommand):
    help = "Keep the messages' Avro schemas compatible. Each action first compares them with their saved versions."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("check", help="only compare; needs no server")
        actions.add_parser("save", help="write a new version of each message that has changed")
        actions.add_parser("register", help="register the schemas, and store their ids in every outbox database")

    def handle(self, *, action: str, **_: Any) -> None:
        mode = options().schema_compatibility
        try:
            histories = history.load()
            if problems := [problem for it in histories for problem in it.problems(mode)]:
                raise CommandError("\n  ".join([f"These changes would break consumers ({mode}):", *problems]))
            {"check": self._check, "save": self._save, "register": self._register}[action](histories)
        except (SchemaError, Unavailable) as error:
            raise CommandError(error) from error

    def _check(self, histories: list[History]) -> None:
        if new := [it.name for it in histories if not it.versions]:
            raise CommandError(f"No saved version protects {', '.join(new)}. Run `manage.py schemas save`.")
        for it in histories:
            if not it.saved:
                self.stdout.write(f"{it.name} has changed compatibly. Run `manage.py schemas save` and commit it.")
        self.stdout.write(f"{len(histories)} schemas are compatible with their saved versions.")

    def _save(self, histories: list[History]) -> None:
        lines = [f"Saved {it.save()}" for it in histories if not it.saved]
        self.stdout.write("\n".join(lines) or "Nothing has changed.")

    def _register(self, histories: list[History]) -> None:
        rows = registry.register([it.today for it in histories], options().schema_compatibility)
        for alias in (aliases := writable_databases()):
            registry.store(rows, alias)
        self.stdout.write(f"Registered {len(rows)} schemas, and stored their ids in {', '.join(aliases)}.")
