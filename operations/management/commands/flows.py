from pathlib import Path
from typing import Any

import yaml
from django.core.management.base import BaseCommand, CommandError, CommandParser

from outbox.messages.codecs import is_avro
from outbox.messages.flows import steps
from outbox.monitoring.flowmap import asyncapi, diagram
from outbox.monitoring.flowmap.messages import Message

ROOT = Path(__file__).parents[3]


class Command(BaseCommand):
    help = "Write the flow map into the docs, as a diagram and as an AsyncAPI document."
    requires_system_checks = []  # A map that they refuse is one that someone needs to see.

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--check", action="store_true", help="write nothing, and fail if the files are stale")

    def handle(self, *, check: bool, **_: Any) -> None:
        if not (ROOT / "docs").is_dir():
            raise CommandError(f"This command needs a checkout of Orderbox, and {ROOT} has no docs.")
        # Debezium's reports of row changes stay inside one service, and are no contract.
        public = [step for step in steps() if step.trigger is None or is_avro(step.trigger)]
        described = yaml.safe_dump(
            asyncapi.document(public, _latest_schema, title="Orderbox"), sort_keys=False, width=116
        )
        files = {
            "docs/images/flows.svg": diagram.draw(steps()),
            "docs/asyncapi.yaml": f"# Written by `manage.py flows`.\n{described}",
        }
        stale = [name for name, text in files.items() if _read(ROOT / name) != text]
        if check and stale:
            raise CommandError(f"Stale: {', '.join(stale)}. Run `manage.py flows` and commit the result.")
        for name in stale:
            (ROOT / name).parent.mkdir(exist_ok=True)
            (ROOT / name).write_text(files[name], encoding="utf-8")
        self.stdout.write(f"Wrote {', '.join(stale)}." if stale else "The flow map in the docs is up to date.")


def _read(path: Path) -> str | None:
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else None


def _latest_schema(message: Message) -> dict[str, str]:
    if not (saved := list(ROOT.glob(f"contracts/schemas/{message.name}/[0-9]*-*.avsc"))):
        raise CommandError(f"{message.name} has no saved schema. Run `manage.py schemas save` first.")
    latest = max(saved, key=lambda path: int(path.name.partition("-")[0]))
    return {"$ref": f"../{latest.relative_to(ROOT).as_posix()}"}
