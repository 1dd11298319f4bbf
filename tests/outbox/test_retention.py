import subprocess
import time
from contextlib import closing
from datetime import timedelta

import pytest
from django.utils import timezone

from outbox.models import Counter, OutboxEvent, ProcessedEvent, Progress
from outbox.relay.core import Relay
from outbox.repair import retention
from tests.outbox.tally import DB, Counted, record, sql, stream, write
from tests.outbox.views import drain, unsent
from tests.support.history import fill_outbox
from tests.support.processes import at_once
from tests.support.waiting import eventually


def days_ago(days):
    return timezone.now() - timedelta(days=days)


def resident_megabytes(process):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])) / 1024


def test_only_rows_that_were_sent_long_ago_are_deleted_and_numbers_go_on(monkeypatch):
    monkeypatch.setattr(retention, "BATCH_SIZE", 2)
    write(*(Counted("a", number) for number in range(1, 9)))
    events = OutboxEvent.objects.using(DB)
    events.update(created_at=days_ago(400), sent_at=days_ago(15), status="PROCESSED")
    events.filter(sequence=6).update(sent_at=days_ago(13))
    events.filter(sequence=7).update(status="REFUSED")
    events.filter(sequence=8).update(status="PENDING")

    assert retention.clean_up(DB)["sent events"] == 5

    assert sorted(events.values_list("sequence", flat=True)) == [6, 7, 8]
    assert Counter.objects.using(DB).get().sequence == 8


def test_processed_ids_outlive_any_replay_and_progress_is_kept_for_ever(consumer, feed):
    feed(consumer, record("a", 1), record("b", 1))
    processed = ProcessedEvent.objects.using(DB)
    old, replayable = processed.values_list("event_id", flat=True)
    processed.filter(event_id=old).update(handled_at=days_ago(31))
    processed.filter(event_id=replayable).update(handled_at=days_ago(22))  # Two weeks in the outbox and one in Kafka.

    retention.clean_up(DB)

    assert processed.get().event_id == replayable
    assert Progress.objects.using(DB).count() == 2


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.soak
def test_a_million_pending_rows_start_leaving_at_once_in_flat_memory(relay, manage):
    fill_outbox(DB, 1_000_000, status="PENDING")
    relay.run_once()  # Connects, and creates the topic.

    started = time.monotonic()
    assert relay.run_once() > 900
    assert time.monotonic() - started < 1

    def sent():
        return OutboxEvent.objects.using(DB).filter(status="PROCESSED").count()

    process = manage("run_relay", "--database", DB)
    eventually(lambda: sent() > 20_000, timeout=60, interval=0.5)
    early = resident_megabytes(process)
    eventually(lambda: sent() > 150_000, timeout=120, interval=0.5)
    assert resident_megabytes(process) < min(early + 20, 200)


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.soak
def test_ten_pending_rows_among_a_million_sent_leave_at_once_while_clean_up_runs():
    write(*stream(names=10, length=1))
    OutboxEvent.objects.using(DB).update(created_at=days_ago(400))
    fill_outbox(DB, 1_000_000, status="PROCESSED", age=timedelta(days=30))

    def relay_meanwhile():
        eventually(lambda: sql("SELECT count(*) FROM outbox_event") < [(1_000_000,)])
        with closing(Relay(DB)) as relay:
            started = time.monotonic()
            return drain(relay), time.monotonic() - started

    deleted, (sent, seconds) = at_once(lambda: retention.clean_up(DB), relay_meanwhile)

    assert deleted["sent events"] > 50_000
    assert (sent, unsent()) == (10, 0)
    assert seconds < 2


@pytest.mark.slow
@pytest.mark.alone
def test_an_empty_pass_is_quick_after_a_backlog_of_a_few_hot_aggregates(relay):
    fill_outbox(DB, 60_000, status="PENDING", aggregates=3)
    OutboxEvent.objects.using(DB).update(status="PROCESSED")  # The planner's statistics still show the backlog.

    started = time.monotonic()
    assert relay.run_once() == 0
    assert time.monotonic() - started < 0.5
