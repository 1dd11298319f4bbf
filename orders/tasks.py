from celery import shared_task
from django.conf import settings
from django.utils import timezone

from orders.models import IdempotencyKey
from outbox.retention import delete_in_batches


@shared_task
def forget_keys() -> None:
    horizon = timezone.now() - settings.KEEP_IDEMPOTENCY_KEYS
    delete_in_batches(IdempotencyKey.objects.filter(created_at__lt=horizon).order_by("created_at"))
