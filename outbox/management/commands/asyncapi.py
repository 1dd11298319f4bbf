import json
from typing import Any

from django.core.management.base import BaseCommand

from outbox.monitoring.flowmap import asyncapi


class Command(BaseCommand):
    help = "Print an AsyncAPI 3 document of the messages that this project publishes and handles."
    requires_system_checks = []

    def handle(self, **_: Any) -> None:
        self.stdout.write(json.dumps(asyncapi.of_project(), indent=2))
