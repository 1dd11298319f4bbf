"""What holds across services. One table's leases, sweeps and wake-ups are tested through payments."""

import threading
from datetime import timedelta

import pytest

from intents import worker as intents
from notifications.models import Mail
from shipping.models import Shipment
from tests.intents.steps import in_thread
from tests.notifications.steps import announce
from tests.shipping.steps import create
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(databases=["shipping", "notifications"], transaction=True)


def worker_for(model, share):
    using = model._meta.app_label
    return intents.Worker(
        model, using=using, task="", timeout=lambda: timedelta(minutes=5), about="order_id", share=share
    )


@pytest.mark.parametrize(("share", "expected"), [(1 / 4, [Mail, Shipment]), (3 / 4, [Mail, Mail, Mail, Shipment])])
def test_slow_calls_stay_within_their_services_share_and_within_the_cap_for_all(monkeypatch, share, expected):
    monkeypatch.setattr(intents, "MAX_CALLS", 4)
    monkeypatch.setattr(intents, "_slots", threading.BoundedSemaphore(4))
    calls, release, tasks = [], threading.Event(), []

    def hang(row):
        calls.append(type(row))
        release.wait()

    for _ in range(4):
        announce()
        create()
    try:
        for worker in (worker_for(Mail, share), worker_for(Shipment, share)):
            for _ in range(4):
                tasks.append(in_thread(worker.take_turn, hang))
                eventually(lambda: len(calls) + sum(task.done() for task in tasks) == len(tasks), interval=0.005)
        assert calls == expected
    finally:
        monkeypatch.setattr(intents.wakeup, "send", lambda *_: None)
        release.set()
        for task in tasks:
            task.result()
