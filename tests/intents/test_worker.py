"""The released `Worker`, on tables whose rows are given back to it."""

import threading
import time
from datetime import timedelta

import pytest
from celery import current_app
from django.db import transaction

from intents import wakeup
from intents import worker as intents
from notifications.models import Mail
from shipping.models import Shipment
from stack.proxy import Proxy
from tests.intents.steps import in_thread, make_due
from tests.notifications.steps import announce
from tests.shipping.steps import create
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(databases=["shipping", "notifications"], transaction=True)


@pytest.fixture(autouse=True)
def _redis_has_not_failed(monkeypatch):
    monkeypatch.setattr(wakeup, "_paused_until", None)


def drop_tasks():
    """Empty this test run's queue, and return how many tasks it held."""
    with current_app.connection_for_write() as connection:
        return connection.default_channel.queue_purge("shipping")


def worker_for(model, share=1):
    using = model._meta.app_label
    return intents.Worker(
        model,
        using=using,
        task="shipping.tasks.book",
        timeout=lambda: timedelta(minutes=5),
        about="order_id",
        share=share,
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
    make_due(Mail)
    make_due(Shipment)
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


def test_an_attempt_whose_lease_has_ended_writes_nothing():
    worker = worker_for(Shipment)
    create()
    make_due(Shipment)
    stale = worker.claim()
    assert (worker.claim(), worker.unattended_for()) == (None, timedelta(0))
    make_due(Shipment)
    fresh = worker.claim()

    with pytest.raises(intents.LeaseLost), worker.fenced(stale) as row:
        row.tracking_number = "stale"
    with worker.fenced(fresh) as row:
        row.tracking_number += "fresh"

    assert Shipment.objects.get().tracking_number == "fresh"


def test_a_lost_task_is_swept_once_however_often_the_sweeper_runs():
    worker = worker_for(Shipment)
    create()
    make_due(Shipment)
    drop_tasks()
    for _ in range(3):
        worker.sweep()
    assert drop_tasks() == 1

    Shipment.objects.update(swept_at=Shipment.objects.get().swept_at - timedelta(seconds=5))
    worker.sweep()
    assert drop_tasks() == 1


@pytest.mark.parametrize("commits", [True, False])
def test_a_task_is_sent_only_after_a_commit(commits):
    drop_tasks()
    with transaction.atomic(using="shipping"):
        worker_for(Shipment).schedule(Shipment())
        assert drop_tasks() == 0
        transaction.set_rollback(not commits, using="shipping")
    assert drop_tasks() == commits


@pytest.mark.parametrize("failure", ["cut", "silence"])
@pytest.mark.alone
def test_a_failed_redis_costs_a_batch_one_timeout_and_one_log_line(settings, caplog, failure):
    with Proxy(settings.CELERY_BROKER_URL) as proxy:
        settings.CELERY_BROKER_URL = proxy.url
        wakeup.send("shipping.tasks.book")
        getattr(proxy, failure)()
        with transaction.atomic(using="shipping"):
            for _ in range(50):
                worker_for(Shipment).schedule(Shipment())
            committing_at = time.monotonic()
        assert time.monotonic() - committing_at < 2
    assert [record.name for record in caplog.records if record.levelname != "INFO"] == ["intents.wakeup"]
