"""The locking queries that give a payment to one worker at a time, without a transaction held open.

A lease is a token and a later `due_at`, so the payment of a worker that died simply comes due again.
All times are the database's, since workers' clocks differ.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from uuid import uuid4

from django.conf import settings
from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from outbox.transactions import watched_transaction
from payments.models import Payment

MARGIN = timedelta(seconds=2)  # A lease covers one gateway call and the write that follows it.
RESWEEP_AFTER = timedelta(seconds=5)


class LeaseLost(Exception):
    """Another worker has taken the payment over, so this one must stop."""


def due() -> QuerySet[Payment]:
    return Payment.objects.filter(due_at__lte=Now()).order_by("due_at")


def claim() -> Payment | None:
    """Lease the payment that has been due longest."""
    with watched_transaction("payments"):
        payment = due().select_for_update(skip_locked=True).first()
        if payment:
            payment.lease, payment.swept_at = uuid4(), None
            renew(payment)
            payment.save(update_fields=["lease", "swept_at", "due_at"])
        return payment


@contextmanager
def fenced(claimed: Payment) -> Iterator[Payment]:
    """Lock the row as it is now, and save it afterwards, provided that the lease is still the claimant's."""
    with watched_transaction("payments"):
        payment = Payment.objects.select_for_update().filter(pk=claimed.pk, lease=claimed.lease).first()
        if payment is None:
            raise LeaseLost
        yield payment
        payment.save()


def renew(payment: Payment) -> None:
    payment.due_at = Now() + (settings.STRIPE_TIMEOUT + MARGIN)


def release(payment: Payment, *, retry_in: timedelta | None) -> None:
    payment.lease = None
    payment.due_at = None if retry_in is None else Now() + retry_in


def mark_swept(limit: int) -> int:
    """Of the first `limit` due payments, mark and count those for which no task was sent a moment ago."""
    with watched_transaction("payments"):
        # Waiting for a row here, with others locked, could deadlock with a consumer's batch.
        first = list(due().select_for_update(skip_locked=True).values_list("pk", flat=True)[:limit])
        forgotten = Q(swept_at=None) | Q(swept_at__lte=Now() - RESWEEP_AFTER)
        return Payment.objects.filter(forgotten, pk__in=first).update(swept_at=Now())
