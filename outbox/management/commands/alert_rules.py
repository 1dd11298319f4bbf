from importlib.resources import files
from typing import Any

from django.core.management.base import BaseCommand


class Command(BaseCommand):
    help = "Print the Prometheus alert rules for the outbox's metrics."
    requires_system_checks = []

    def handle(self, **_: Any) -> None:
        self.stdout.write((files("outbox.monitoring") / "alerts.yml").read_text(encoding="utf-8"))
