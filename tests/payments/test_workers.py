import threading
import time
from datetime import timedelta

import pytest
from celery import current_app
from django.db import connections, transaction

from intents.worker import MARGIN, MAX_CALLS
from outbox.testing import deliver
from payments import tasks
from payments.handlers import consumer
from payments.models import Payment
from payments.services import unattended_for
from stack.gateway.api import SLOW_SECONDS
from stack.proxy import Proxy
from tests.payments.steps import committing, events, in_background, make_due, order_created, payment, place, settle_next
from tests.support.processes import spawn
from tests.support.waiting import eventually

pytestmark = committing


def drop_tasks():
    """Empty this test run's queue, and return how many tasks it held."""
    with current_app.connection_for_write() as connection:
        return connection.default_channel.queue_purge("payments")


def worker(gateway, *options):
    arguments = ("-m", "celery", "-A", "config.celery", "worker", "--without-mingle", "-Q", "payments", *options)
    return spawn(*arguments, STRIPE_API_BASE=gateway.url, STRIPE_API_KEY=gateway.key, STRIPE_TIMEOUT_SECONDS="2")


def test_a_worker_killed_after_the_call_is_followed_by_one_that_charges_no_more(gateway):
    gateway.fault("delay_reply", operation="confirm")
    order_id = place()
    with worker(gateway):
        eventually(lambda: [call for call in gateway.calls(order_id, "confirm") if call["status"] == 200], timeout=60)
    assert (payment(order_id).status, payment(order_id).failures) == ("pending", 0)
    gateway.heal()

    with worker(gateway, "--pool=prefork", "--concurrency=1", "--max-tasks-per-child=2") as second:
        try:
            eventually(lambda: tasks.sweep.delay() and payment(order_id).settled, timeout=60, interval=0.3)
        finally:
            second.terminate()  # SIGKILL would orphan its child.
            second.wait(20)
    assert gateway.statuses(order_id) == ["requires_capture"]
    assert events(order_id) == ["PaymentRequested", "PaymentAuthorized"]


def test_the_defaults_outwait_the_slow_card_and_replace_a_dead_worker_within_15_seconds(settings):
    sweep = settings.CELERY_BEAT_SCHEDULE["sweep-payments"]["schedule"]
    assert settings.STRIPE_TIMEOUT.total_seconds() > SLOW_SECONDS
    assert (settings.STRIPE_TIMEOUT + MARGIN).total_seconds() + sweep < 15


@pytest.mark.alone
def test_slow_calls_hold_no_connection_and_delay_no_other_order(gateway, settings):
    more_than_the_pool = settings.DATABASES["payments"]["OPTIONS"]["pool"]["max_size"] + 2
    slow = [place() for _ in range(more_than_the_pool)]
    for order_id in slow:
        gateway.fault("delay", operation="confirm", order_id=str(order_id))
    with in_background(gateway, tasks.settle, threads=len(slow)):
        eventually(lambda: all(gateway.calls(order_id, "confirm") for order_id in slow), timeout=4)
        with connections["payments"].cursor() as cursor:
            cursor.execute("SELECT state FROM pg_stat_activity WHERE datname = current_database()")
            assert ("idle in transaction",) not in cursor.fetchall()
        assert unattended_for() == timedelta(0)
        quick = place()
        tasks.settle()
        assert list(Payment.objects.filter(status="authorized").values_list("pk", flat=True)) == [quick]
    assert not Payment.objects.exclude(status="authorized").exists()


def test_slow_calls_never_take_every_thread(gateway, settings, monkeypatch):
    assert MAX_CALLS < settings.CELERY_WORKER_CONCURRENCY
    monkeypatch.setattr("intents.worker._slots", threading.BoundedSemaphore(2))
    gateway.fault("delay", operation="confirm")
    for _ in range(5):
        place()
    with in_background(gateway, tasks.settle, threads=5) as threads:
        eventually(lambda: sum(thread.done() for thread in threads) == 3, timeout=4)
        eventually(lambda: Payment.objects.exclude(lease=None).count() == 2, timeout=4)


def test_a_lost_task_is_swept_once_however_often_the_sweeper_runs():
    drop_tasks()
    order_id = place()
    assert drop_tasks() == 1
    for _ in range(3):
        tasks.sweep()
    assert drop_tasks() == 1

    Payment.objects.update(swept_at=payment(order_id).swept_at - timedelta(seconds=5))
    tasks.sweep()
    assert drop_tasks() == 1
    tasks.settle()
    assert payment(order_id).status == "authorized"


def test_a_payment_that_rolls_back_sends_no_task():
    drop_tasks()
    with transaction.atomic(using="payments"):
        place()
        transaction.set_rollback(True, using="payments")
    assert (drop_tasks(), Payment.objects.count()) == (0, 0)


@pytest.mark.parametrize("failure", ["cut", "silence"])
@pytest.mark.alone
def test_a_failed_redis_costs_a_batch_one_timeout_and_one_log_line(settings, caplog, failure):
    with Proxy(settings.CELERY_BROKER_URL) as proxy:
        settings.CELERY_BROKER_URL = proxy.url
        place()
        getattr(proxy, failure)()
        with transaction.atomic(using="payments"):
            deliver(consumer, *(order_created() for _ in range(50)))
            committing_at = time.monotonic()
        assert time.monotonic() - committing_at < 2
    assert [record.name for record in caplog.records if record.levelname != "INFO"] == ["intents.wakeup"]
    assert Payment.objects.count() == 51


def test_only_work_that_no_worker_has_taken_counts_as_unattended(gateway):
    assert unattended_for() == timedelta(0)
    place()
    make_due(ago=timedelta(minutes=5))
    assert timedelta(minutes=5) <= unattended_for() < timedelta(minutes=6)

    gateway.fault("unavailable")
    Payment.objects.update(failures=10)
    settle_next()
    assert Payment.objects.get().failures == 11
    assert unattended_for() == timedelta(0)
