"""Gives a job to each call and window that version 0.1 has recorded. Its processes may be running still.

The tasks have the names under which those processes send them, and under which they take them from beat.
"""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from celery import shared_task
from django.conf import settings
from django.db import OperationalError
from django.db.models import QuerySet
from django.db.models.functions import Now

from intents.handover import HandedOver
from notifications.jobs import send_mails
from notifications.models import Mail
from orders.models import Order, SagaStep
from orders.services import close_window
from outbox import atomic, caused_by
from outbox.jobs.declaring import Task
from outbox.models import Job
from payments.jobs import settle
from payments.models import Payment
from shipping.jobs import book
from shipping.models import Shipment

logger = logging.getLogger(__name__)

BATCH_SIZE = 500  # The next tick carries on.
GRACE = timedelta(seconds=2)  # A window that has a job is closed by then.


def calls(model: type[HandedOver], task: Task) -> None:
    def hand_over(row: Any) -> None:
        row.save()
        task.enqueue(row.order_id, key=row.order_id)

    _each(model.left_behind().filter(due_at__lte=Now()).order_by("due_at"), hand_over)


def windows() -> None:
    ended = Order.objects.filter(step=SagaStep.WINDOW, confirmed_at__lte=Now() - (settings.FULFILMENT_DELAY + GRACE))
    _each(ended.order_by("confirmed_at").defer("items"), _close)


def _close(order: Order) -> None:
    # One whose job is failing or dead has it already.
    if not Job.objects.using("orders").of_key(close_window.name, str(order.id)).exists():
        close_window.enqueue(order.id, key=order.id)


def _each(rows: QuerySet[Any], act: Callable[[Any], None]) -> None:
    try:
        with atomic(rows.db):
            for row in rows.select_for_update(skip_locked=True)[:BATCH_SIZE]:
                with caused_by(row.cause):
                    act(row)
    except OperationalError as error:
        logger.warning("The handover of %s waits for its database: %s", rows.db, error)


def _register(names: list[str], act: Callable[..., None], *arguments: Any) -> None:
    def tick() -> None:
        act(*arguments)

    for name in names:
        shared_task(name=name)(tick)


_register(["payments.tasks.settle", "payments.tasks.sweep"], calls, Payment, settle)
_register(["shipping.tasks.book", "shipping.tasks.sweep"], calls, Shipment, book)
_register(["notifications.tasks.send", "notifications.tasks.sweep"], calls, Mail, send_mails)
_register(["orders.tasks.close_windows"], windows)
