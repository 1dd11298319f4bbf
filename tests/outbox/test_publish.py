from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import pytest
from django.db import transaction
from django.db.transaction import TransactionManagementError

from outbox import Event, after_commit, caused_by, current_cause, publish
from outbox.checks import check_outbox
from outbox.models import OutboxEvent
from outbox.testing import deliver, published
from tests.outbox.tally import DB, Counted, Noted, write
from tests.support.processes import at_once


def rows():
    return list(OutboxEvent.objects.using(DB).order_by("position"))


@pytest.mark.django_db(databases=["default", DB], transaction=True)
def test_publishing_needs_a_transaction_of_that_very_database():
    with transaction.atomic(), pytest.raises(TransactionManagementError, match=r"atomic\(using='orders'\)"):
        publish(Counted("a", 1), using=DB)
    assert rows() == []


@pytest.mark.django_db(databases=[DB])
def test_the_transaction_around_a_test_does_not_hide_a_missing_one():
    with pytest.raises(TransactionManagementError):
        publish(Counted("a", 1), using=DB)


def test_numbers_have_no_gaps_and_follow_the_commits_however_writers_race_and_roll_back():
    def writer():
        for turn in range(15):
            with suppress(ZeroDivisionError), transaction.atomic(using=DB):
                publish(Counted("a", turn), using=DB)
                1 / (turn % 3)

    at_once(*[writer] * 6)

    assert [row.sequence for row in rows()] == list(range(1, 61))


@pytest.mark.parametrize(
    ("event", "complaint"),
    [
        (Counted("a", "one"), r"Expected `int`, got `str` - at `\$.number`"),
        (Counted("a", 1, "\ud800"), "surrogate"),
        (Counted("a", 1, "x" * 1_000_000), "the limit is 1,000,000"),
        (Counted("", 1), "Counted.name names the aggregate"),
        (Counted("a\0", 1), "no NUL"),
    ],
    ids=["type", "surrogate", "size", "no key", "NUL in key"],
)
def test_a_bad_event_fails_its_writer(event, complaint):
    with pytest.raises(ValueError, match=complaint):
        write(event)
    assert rows() == []


def test_the_headers_are_those_of_cloudevents():
    [(event_id, _)] = write(Counted("crème/brûlée 1", 7))

    [row] = rows()
    headers = row.headers()
    assert datetime.fromisoformat(headers.pop("ce_time")) == row.created_at
    assert [len(part) for part in headers.pop("traceparent").split("-")] == [2, 32, 16, 2]
    assert headers == {
        "ce_specversion": "1.0",
        "ce_id": str(event_id),
        "ce_type": "Counted",
        "ce_source": "/tally/cr%C3%A8me%2Fbr%C3%BBl%C3%A9e%201",
        "ce_sequence": "00000000000000000001",
        "ce_correlationid": str(event_id),
        "ce_causationid": str(event_id),
        "ce_hops": "1",
        "ce_trail": "Counted",
        "content-type": "application/json",
    }
    assert published(DB) == [Counted("crème/brûlée 1", 7)]


def test_work_that_finishes_later_keeps_its_cause(consumer):
    causes = []

    @consumer.on(Noted, publishes=[Counted])
    def react(event):
        publish(Counted("now", 1), using=DB)
        causes.append(current_cause())

    deliver(consumer, Noted("a"))
    with caused_by(causes[0]):
        write(Counted("later", 1))
    write(Counted("unrelated", 1))

    now, later, unrelated = rows()
    assert (later.causation_id, later.correlation_id, later.hops) == (now.causation_id, now.correlation_id, "2")
    assert now.causation_id != str(now.id)
    assert (unrelated.causation_id, unrelated.hops) == (str(unrelated.id), "1")


def test_a_failing_callback_fails_neither_the_writer_nor_later_callbacks():
    called = []
    with transaction.atomic(using=DB):
        after_commit(partial(divmod, 1, 0), using=DB)
        after_commit(partial(called.append, "second"), using=DB)
        assert called == []
    assert called == ["second"]


def test_an_event_must_name_its_aggregate():
    with pytest.raises(TypeError, match="aggregate="):

        @dataclass(frozen=True)
        class Nameless(Event):
            pass

    with pytest.raises(TypeError, match="names a topic"):

        class Spaced(Event, aggregate="sales order", key="id"):
            pass


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"BOOTSTRAP_SERVER": "x"}, "Did you mean 'BOOTSTRAP_SERVERS'?"),
        ({"PARTITIONS": "many"}, "partitions"),
        ({"FROZEN_TIMEOUT": 1}, "SEND_TIMEOUT"),
        ({"KEEP_PROCESSED": 3600}, "KEEP_SENT"),
    ],
)
def test_bad_settings_fail_at_start_up_with_the_fix(configure, options, advice):
    assert check_outbox() == []
    configure(**options)
    [error] = check_outbox()
    assert advice in str(error)
