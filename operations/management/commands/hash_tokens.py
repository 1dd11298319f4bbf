from typing import Any

from django.contrib.admin.models import LogEntry
from django.core.management.base import BaseCommand
from django.db import transaction
from rest_framework.authtoken.models import Token

from operations import tokens


class Command(BaseCommand):
    help = "Replace the API tokens that version 0.1 stored in clear with their digests. Stop its web processes first."

    @transaction.atomic
    def handle(self, **_: Any) -> None:
        clear = list(Token.objects.exclude(key__startswith=tokens.HASHED).values_list("key", flat=True))
        for token in clear:
            Token.objects.filter(key=token).update(key=tokens.digest(token))
        history = LogEntry.objects.filter(content_type__app_label="authtoken")
        history.exclude(object_repr__startswith="Token of ").update(object_repr="A token")
        self.stdout.write(f"Hashed {len(clear)} token{'s' * (len(clear) != 1)}. They remain valid.")
