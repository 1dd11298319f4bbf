"""The relay that beat's ticks drive, with BEAT_INTERVAL."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections

from outbox.heartbeats import Pulse
from outbox.models import Heartbeat
from outbox.relay.standby import Standby
from tests.outbox.tally import DB, Counted, expected, sql, write
from tests.outbox.views import numbers_in, unsent
from tests.support.waiting import eventually


@pytest.fixture
def tick(configure):
    """Start a tick in a thread, as Celery does."""
    configure(BEAT_INTERVAL=20, POLL_INTERVAL=0.1)
    standby = Standby(DB)

    def run():
        try:
            standby.tick(may_stay=True)
        finally:
            connections.close_all()

    with ThreadPoolExecutor() as threads:
        yield lambda: threads.submit(run)
        configure(BEAT_INTERVAL=None)
        run_relay_beats()
    standby._relay.close()


def run_relay_beats(seconds_ago=0):
    Pulse(Heartbeat.RUN_RELAY, DB).beat()
    sql("UPDATE outbox_heartbeat SET at = at - %s * interval '1 s' WHERE worker = %s", seconds_ago, Heartbeat.RUN_RELAY)


def test_a_tick_leaves_the_work_to_a_run_relay_that_is_busy(tick):
    write(Counted("n0", 1))
    run_relay_beats()

    tick().result(5)

    assert unsent() == 1


@pytest.mark.parametrize("silence", [4, 60])
def test_it_takes_over_between_ticks_and_hands_back(tick, topic, silence):
    run_relay_beats(seconds_ago=silence)
    write(Counted("n0", 1))
    running = tick()

    for number in (2, 3):
        eventually(lambda: not unsent())
        write(Counted("n0", number))
    eventually(lambda: not unsent())
    assert not running.done()
    run_relay_beats()

    running.result(5)
    assert numbers_in(topic) == expected(1, 3)


def test_it_ends_when_the_ticks_do(tick, configure):
    configure(BEAT_INTERVAL=0.2)
    began = time.monotonic()

    tick().result(10)

    assert time.monotonic() - began > 1
