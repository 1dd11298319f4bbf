"""Drives the service of docs/adding-a-consumer.md, in a project of its own.

Its arguments are methods of the service's `Worker`. It fails unless each of them has been called.
"""

import socket
import sys
import uuid
from decimal import Decimal
from pathlib import Path
from unittest.mock import Mock

import django
from celery import signals
from django.core.management import call_command
from django.db import transaction
from django.test import override_settings


def publish_the_event(order_id):
    from contracts.inventory import InventoryRejected
    from outbox import publish
    from outbox.testing import assert_published

    event = InventoryRejected(order_id=order_id, skus=("KETTLE",))
    with transaction.atomic(using="inventory"):
        publish(event, using="inventory")
    assert_published(event, using="inventory")


def mail_after_an_outage(order_id, calls):
    import config.celery  # noqa: F401
    from contracts.orders import OrderConfirmed
    from notifications import handlers, tasks
    from notifications.models import Mail
    from notifications.services import worker
    from outbox.testing import deliver
    from tests.support.waiting import eventually

    assert Path(handlers.__file__).parents[1] == Path(__file__).parent
    for name in calls:
        setattr(worker, name, Mock(wraps=getattr(worker, name)))
    sent = []
    signals.after_task_publish.connect(lambda sender, **_: sent.append(sender), weak=False)
    customer = {"customer_id": 1, "customer_email": "ada@example.com"}

    deliver(handlers.consumer, OrderConfirmed(order_id=order_id, total=Decimal(5), currency="USD", **customer), times=2)
    assert sent == [tasks.send.name]

    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))  # And does not listen.
        with override_settings(EMAIL_PORT=silent.getsockname()[1]):
            tasks.send()
    mail = Mail.objects.get()
    assert (mail.status, mail.last_error.split(":")[0]) == ("pending", "ConnectionRefusedError")

    sent.clear()
    eventually(lambda: tasks.sweep() or sent)
    tasks.send()
    mail.refresh_from_db()
    assert (sent, mail.status, mail.due_at) == ([tasks.send.name], "sent", None)
    assert [name for name in calls if not getattr(worker, name).called] == []


if __name__ == "__main__":
    django.setup()
    call_command("migrate", database="notifications", skip_checks=True, verbosity=0)
    order = uuid.uuid4()
    publish_the_event(order)
    mail_after_an_outage(order, sys.argv[1:])
    print("Mailed about", order)
