"""What `@job`, `enqueue` and `cancel` accept, and what they promise."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from django.core import checks
from django.db import transaction
from django.utils import timezone

from outbox import Consumer, PermanentError, current_job, job, origin, publish
from outbox.checks.flows import check_flows
from outbox.jobs import declaring
from outbox.messages import flows
from outbox.models import OutboxEvent
from outbox.publishing import causes
from outbox.testing import advance_time, deliver, enqueued, published, run_jobs
from tests.outbox.tally import DB, Counted, Noted, record
from tests.support import jobs
from tests.support.processes import at_once

DAY = timedelta(days=1)


@dataclass(frozen=True)
class Method:
    kind: str


@dataclass(frozen=True)
class Card(Method):
    number: str


@pytest.fixture
def calls():
    return []


@pytest.fixture
def note(calls):
    @job(using=DB)
    def note(number: int) -> None:
        calls.append(number)

    return note


def enqueue(task, *args, **kwargs):
    with transaction.atomic(using=DB):
        return task.enqueue(*args, **kwargs)


def cancel(task, key):
    with transaction.atomic(using=DB):
        return task.cancel(key)


def test_a_job_runs_if_and_only_if_its_transaction_commits(note, calls):
    with transaction.atomic(using=DB):
        note.enqueue(1)
        with transaction.atomic(using=DB):
            note.enqueue(2)
            transaction.set_rollback(True, using=DB)
    for call in (lambda: note.enqueue(3), lambda: note.cancel("a")):
        with pytest.raises(transaction.TransactionManagementError, match="atomic"):
            call()

    assert [it.arguments for it in enqueued(note)] == [{"number": 1}]
    assert (run_jobs(using=DB), run_jobs(using=DB), calls, enqueued(note)) == (1, 0, [1], [])


@pytest.mark.django_db(databases=[DB])
def test_the_helpers_work_inside_the_transaction_of_a_test():
    @job(using=DB)
    def remind(name: str) -> None:
        with current_job().finish():
            publish(Noted(name), using=DB)

    enqueue(remind, "a", run_after=DAY)
    assert run_jobs(using=DB) == 0
    advance_time(DAY, using=DB)

    assert (run_jobs(using=DB), published(using=DB)) == (1, [Noted("a")])


def test_a_call_is_not_repeated_because_its_handlers_neighbour_failed(note, calls, feed):
    consumer = Consumer("calling", using=DB)

    @consumer.on(Counted)
    def handle(event):
        note.enqueue(event.number)
        if event.name == "bad":
            raise PermanentError

    feed(consumer, record("good", 1), record("bad", 1, event=Counted("bad", 2)))
    run_jobs(using=DB)

    assert calls == [1]


def test_arguments_arrive_as_they_were_given(calls):
    @job(using=DB)
    def pay(order: UUID, amount: Decimal, *, at: datetime, method: Method, text: str = "é\0", tags: tuple = ()):
        calls.append((order, amount, at, method, text, tags))

    given = uuid4(), Decimal("1.10"), timezone.now(), Method("cash")
    enqueue(pay, given[0], amount=given[1], at=given[2], method=given[3])
    run_jobs(using=DB)

    assert repr(calls) == repr([(*given, "é\0", ())])


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"limit": float("inf")}, ValueError, "pay.limit is inf"),
        ({"limit": "many"}, ValueError, "limit"),
        ({"method": Card("visa", "4242")}, ValueError, "pay.method"),
        ({"method": object()}, ValueError, "pay.method"),
        ({"method": Method("x" * 1_000_000)}, ValueError, "the limit is 1,000,000"),
        ({"colour": 1}, TypeError, "pay: got an unexpected keyword argument 'colour'"),
        ({"run_after": 60}, TypeError, "datetime or a timedelta"),
        ({"run_after": datetime.fromisoformat("2030-01-01")}, ValueError, "no time zone"),
        ({"run_after": timedelta.max}, ValueError, "too far"),
        ({"run_after": datetime.max.replace(tzinfo=UTC)}, ValueError, "too far"),
        ({"key": ""}, ValueError, "1 to 200"),
        ({"key": "a\0"}, ValueError, "NUL"),
        ({"key": object()}, TypeError, "text, a whole number or a UUID"),
    ],
)
def test_what_would_not_arrive_is_refused_and_the_transaction_goes_on(given, error, words):
    @job(using=DB)
    def pay(limit: float | None = None, method: Method | None = None): ...

    with transaction.atomic(using=DB):
        with pytest.raises(error, match=words):
            pay.enqueue(**given)
        pay.enqueue()

    assert len(enqueued(pay)) == 1


async def asynchronous(): ...


@pytest.mark.parametrize(
    ("options", "function", "words"),
    [
        ({}, asynchronous, "is async"),
        ({}, lambda key: None, "Rename the parameter key"),
        ({}, lambda *numbers: None, "stored by name"),
        ({"attempts": 0}, lambda: None, "attempts"),
        ({"concurrency": "2"}, lambda: None, "concurrency"),
        ({"timeout": -1}, lambda: None, "timeout"),
        ({"rate": "25"}, lambda: None, '"25/s"'),
        ({"rate": "0/s"}, lambda: None, '"25/s"'),
        ({"name": "tests.outbox.test_enqueuing.note"}, lambda: None, "already a job"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused(note, options, function, words):
    with pytest.raises((TypeError, ValueError), match=words):
        job(using=DB, **options)(function)


def test_a_job_for_a_database_without_an_outbox_fails_the_checks():
    job(lambda: None)

    assert "outbox.E050" in [message.id for message in checks.run_checks()]


def test_a_waiting_job_gets_a_new_parameters_default_and_is_dead_if_its_arguments_no_longer_fit(note, calls):
    def redeclare(function):
        del declaring.registry[note.name]
        return job(using=DB, name=note.name)(function)

    def with_a_default(number: int, unit: str = "kg"):
        calls.append((number, unit))

    def retyped(number: UUID): ...

    enqueue(note, 1)
    enqueue(note, 2, run_after=DAY)
    redeclare(with_a_default)
    run_jobs(using=DB)
    task = redeclare(retyped)
    advance_time(DAY, using=DB)
    run_jobs(using=DB, raise_errors=False)

    assert calls == [(1, "kg")]
    assert jobs.rows(task).get(state="dead").error.startswith("PermanentError: The stored arguments no longer fit")


def test_a_timer_waits_for_its_time_and_its_key_moves_or_cancels_it(note, calls):
    enqueue(note, 1, run_after=timezone.now() + DAY, key=7)
    moved = enqueue(note, 2, run_after=2 * DAY, key="7")
    enqueue(note, 3, run_after=DAY, key="cancelled")
    enqueue(note, 4, run_after=-DAY)

    assert [cancel(note, "cancelled"), cancel(note, "cancelled")] == [True, False]
    assert [(it.id, it.due_at) for it in enqueued(note) if it.key] == [moved]
    for expected in ([4], [4], [4, 2]):
        run_jobs(using=DB)
        assert calls == expected
        advance_time(DAY, using=DB)


def test_many_writers_leave_one_waiting_job_for_a_key(note):
    at_once(*[lambda: enqueue(note, 1, key="a")] * 6)

    assert len(enqueued(note)) == 1


def test_a_running_job_cannot_be_cancelled_and_its_keys_next_one_waits_for_its_end(note, calls):
    enqueue(note, 1, key="a")
    first = jobs.claim(note)
    enqueue(note, 2, key="a")
    assert not cancel(note, "a")
    enqueue(note, 3, key="a")
    enqueue(note, 4, key="b")

    assert run_jobs(using=DB) == 1
    jobs.attempt(note, first)
    run_jobs(using=DB)

    assert calls == [4, 1, 3]


def test_a_job_that_has_failed_is_not_replaced_and_can_be_cancelled():
    @job(using=DB)
    def fail(number: int):
        raise RuntimeError

    first = enqueue(fail, 1, key="a")
    run_jobs(using=DB, raise_errors=False)
    jobs.rows(fail).update(due_at=timezone.now() + DAY)
    second = enqueue(fail, 2, key="a")

    assert ([it.id for it in enqueued(fail)], run_jobs(using=DB)) == ([first.id, second.id], 0)
    assert (cancel(fail, "a"), enqueued(fail)) == (True, [])


def test_a_job_keeps_the_chain_and_the_trace_and_may_publish_what_its_handler_may_not():
    @job(using=DB)
    def answer(name: str):
        with current_job().finish():
            publish(Noted("answer"), using=DB)

    consumer = Consumer("asking", using=DB)

    @consumer.on(Counted, publishes=[Counted], loops=True)
    def handle(event):
        publish(Counted("direct", 1), using=DB)
        answer.enqueue(event.name)

    deliver(consumer, Counted("a", 1))
    run_jobs(using=DB)

    direct, later = OutboxEvent.objects.using(DB).order_by("pk")
    assert (later.causation_id, later.correlation_id, later.hops) == (direct.causation_id, direct.correlation_id, "2")
    assert jobs.rows(answer).get().causation_id == direct.causation_id
    assert later.traceparent == jobs.rows(answer).get().traceparent


@pytest.mark.parametrize(("delay", "hops"), [(timedelta(seconds=1), "32"), (DAY, "1")])
@pytest.mark.parametrize("is_a_time", [False, True])
def test_a_long_timer_keeps_its_chain_and_starts_the_count_of_hops_again(delay, hops, is_a_time):
    @job(using=DB)
    def remind():
        with current_job().finish():
            publish(Noted("a"), using=DB)

    with causes.following(causes.Cause("previous", "first", 31, "")):
        enqueue(remind, run_after=timezone.now() + delay if is_a_time else delay)
    advance_time(DAY, using=DB)
    run_jobs(using=DB)

    event = OutboxEvent.objects.using(DB).get()
    assert (event.causation_id, event.correlation_id, event.hops) == ("previous", "first", hops)


def test_declarations_of_jobs_are_enforced_and_checked_for_cycles(note):
    @job(using=DB, publishes=[Counted])
    def answer():
        with current_job().finish():
            publish(Noted("a"), using=DB)

    with pytest.raises(flows.UndeclaredMessage, match="may not enqueue note"):
        origin("A view", publishes=[], enqueues=[answer])(enqueue)(note, 1)
    enqueue(answer)
    with pytest.raises(flows.UndeclaredMessage, match="answer may not publish Noted"):
        run_jobs(using=DB)
    Consumer("asking", using=DB).on(Counted, enqueues=[answer])(print)

    assert "outbox.E013" in [message.id for message in check_flows(flows.steps())]
