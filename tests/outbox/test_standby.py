"""The relay that beat's ticks drive, with BEAT_INTERVAL."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connections

from outbox.models import Heartbeat
from outbox.relay.standby import Standby
from outbox.runtime.heartbeats import HeartbeatWriter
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
    HeartbeatWriter(Heartbeat.RUN_RELAY, DB).beat()
    sql("UPDATE outbox_heartbeat SET at = at - %s * interval '1 s' WHERE worker = %s", seconds_ago, Heartbeat.RUN_RELAY)


def test_a_tick_leaves_the_work_to_a_run_relay_that_is_alive(tick):
    write(Counted("n0", 1))
    run_relay_beats()

    tick().result(5)

    assert unsent() == 1


def test_it_takes_over_between_ticks_and_hands_back(tick, topic):
    run_relay_beats(seconds_ago=4)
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


def test_it_stays_until_the_next_tick_is_due(tick, configure):
    configure(BEAT_INTERVAL=1)
    began = time.monotonic()

    tick().result(10)

    assert time.monotonic() - began > 0.9


def test_an_idle_run_relay_keeps_up_its_heartbeats_between_polls(manage, configure):
    configure(POLL_INTERVAL=60, STALLED_AFTER=120)
    beats = Heartbeat.objects.using(DB).filter(worker=Heartbeat.RUN_RELAY)
    manage("run_relay", "--database", DB)

    first = eventually(beats.first).at

    eventually(lambda: beats.get().at > first + timedelta(seconds=1), timeout=10)
