from typing import Any

from django.apps import apps
from django.core.management.base import BaseCommand, CommandError

from outbox.conf import options
from outbox.errors import Unavailable
from outbox.kafka import broker
from outbox.messages import events


def _is_foreign(kind: type[events.BaseMessage]) -> bool:
    """Whether it names its topic, and an owner that is no app of this project."""
    return bool(kind._meta.topic) and kind._meta.owner not in ("", *(app.label for app in apps.get_app_configs()))


class Command(BaseCommand):
    help = (
        "Create the topics of all known events, where the cluster allows it. Relays and consumers also do so. "
        "With OUTBOX['CREATE_TOPICS'] off, only name those that are missing, and exit with 1 if there are any."
    )

    def handle(self, **_: Any) -> None:
        topics = {broker.topic(kind._meta.stream) for kind in events.registry.values() if not _is_foreign(kind)}
        try:
            absent = broker.create_topics(topics)
            broker.raise_size_limits(topics)
        except Unavailable as outage:
            raise CommandError(outage) from outage
        if absent and not options().create_topics:
            raise CommandError("\n".join(broker.explain(*each) for each in absent.items()))
