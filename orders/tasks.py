from celery import shared_task
from django.conf import settings
from django.utils import timezone

from orders.models import IdempotencyKey

BATCH_SIZE = 2000  # One long transaction would hold back vacuum, and slow the relay.


@shared_task
def forget_keys() -> None:
    old = IdempotencyKey.objects.filter(created_at__lt=timezone.now() - settings.KEEP_IDEMPOTENCY_KEYS)
    while IdempotencyKey.objects.filter(pk__in=old.order_by("created_at").values("pk")[:BATCH_SIZE]).delete()[0]:
        pass
