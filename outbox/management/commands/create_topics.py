from typing import Any

from django.core.management.base import BaseCommand, CommandError

from outbox import broker, events
from outbox.errors import Unavailable


class Command(BaseCommand):
    help = "Create the topics of all known events, where the cluster allows it. Relays and consumers also do so."

    def handle(self, **_: Any) -> None:
        topics = {broker.topic(aggregate_type) for aggregate_type, _ in events.registry}
        try:
            broker.create_topics(topics)
            broker.raise_size_limits(topics)
        except Unavailable as outage:
            raise CommandError(outage) from outage
