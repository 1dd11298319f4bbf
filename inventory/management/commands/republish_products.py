from typing import Any

from django.core.management.base import BaseCommand

from inventory import services


class Command(BaseCommand):
    help = "Publish every product as it is now, to fill a new price list after the older events have expired."

    def handle(self, **_: Any) -> None:
        self.stdout.write(f"Published {services.announce_catalogue()} products.")
