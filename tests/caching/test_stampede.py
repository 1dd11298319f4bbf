import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Event
from unittest.mock import Mock

import pytest
from django.db import connections, transaction
from django_redis import get_redis_connection

from caching import Entry, VersionedCache, stampede, store
from tests.support.processes import at_once, spawn
from tests.support.waiting import eventually

pytestmark = [pytest.mark.django_db(databases=["default", "inventory"], transaction=True), pytest.mark.alone]

cache = VersionedCache("thing", using="inventory")
lenient = VersionedCache("lenient", using="inventory", stale_for=30)

DIE_WHILE_LOADING = """
import os, signal, django
from django.conf import settings
settings.CACHES["default"]["KEY_PREFIX"] = os.environ["PREFIX"]
django.setup()
from caching import VersionedCache
VersionedCache("thing", using="inventory").get("k", lambda: os.kill(os.getpid(), signal.SIGKILL))
"""


@pytest.fixture
def threads():
    with ThreadPoolExecutor(20) as pool:
        yield pool


@pytest.fixture
def waiting(monkeypatch):
    """Counts the times that a caller has begun to wait."""
    monkeypatch.setattr(stampede, "_return_connections", spy := Mock(wraps=stampede._return_connections))
    return spy


@contextmanager
def loading(threads, outcome, cache=cache):
    """Another thread is in the middle of loading "k" until the block ends."""
    began, finish = Event(), Event()

    def load():
        began.set()
        assert finish.wait(10)
        return Mock(side_effect=[outcome])()

    leader = threads.submit(cache.get, "k", load)
    assert began.wait(10)
    try:
        yield leader
    finally:
        finish.set()


def lock_elsewhere(token="theirs", seconds=30):
    """Do what another process does before it loads "k", and return whether it got the lock."""
    address = cache._address("k")
    return store.claim([address], token, seconds, serve_stale=False)[address].won


def slowly(entry):
    return Mock(side_effect=lambda: time.sleep(0.1) or entry)


@pytest.mark.parametrize("entry", [Entry(1, "value"), None], ids=["row", "not found"])
def test_callers_that_miss_together_cause_one_load(entry):
    load = slowly(entry)
    assert at_once(*[partial(cache.get, "k", load)] * 20) == [entry and entry.value] * 20
    assert load.call_count == 1


@pytest.mark.parametrize("failure", ["cut", "silence"])
def test_the_callers_of_one_process_share_loads_even_without_redis(redis_proxy, threads, waiting, failure):
    getattr(redis_proxy, failure)()
    load, started = slowly(Entry(2, "new")), time.monotonic()
    with loading(threads, Entry(1, "old")):
        readers = [threads.submit(cache.get, "k", load) for _ in range(10)]
        eventually(lambda: waiting.call_count == 10)
    assert {reader.result() for reader in readers} == {"new"}
    assert load.call_count == 1
    assert time.monotonic() - started < stampede.LONGEST_WAIT


def test_a_read_that_begins_after_an_invalidation_does_not_share_an_earlier_load(threads, waiting):
    with loading(threads, Entry(1, "old")) as leader:
        cache.repair({"k": 2})
        reader = threads.submit(cache.get, "k", lambda: Entry(2, "new"))
        eventually(lambda: waiting.called)
    assert (leader.result(), reader.result()) == ("old", "new")


def test_a_caller_takes_what_another_process_loads(threads, waiting):
    assert lock_elsewhere()
    reader = threads.submit(cache.get, "k", lambda: Entry(1, "mine"))
    eventually(lambda: waiting.called)
    store.fill({cache._address("k"): store.Record(2, '"theirs"', 30)}, 0)
    assert reader.result() == "theirs"


def test_a_waiter_goes_to_the_database_as_soon_as_redis_fails(redis_proxy, threads, waiting):
    assert lock_elsewhere()
    reader = threads.submit(cache.get, "k", lambda: Entry(1, "mine"))
    eventually(lambda: waiting.called)
    redis_proxy.silence()
    assert reader.result(timeout=1.5) == "mine"


def test_a_loader_that_raises_fails_alone_and_frees_the_others_at_once(threads, waiting):
    with loading(threads, ZeroDivisionError()) as leader:
        reader = threads.submit(cache.get, "k", lambda: Entry(1, "value"))
        eventually(lambda: waiting.called)
    assert reader.result(timeout=stampede.LOCK_SECONDS / 2) == "value"
    assert isinstance(leader.exception(), ZeroDivisionError)


@pytest.mark.slow
def test_one_waiter_succeeds_a_loader_that_was_killed(settings):
    with spawn("-c", DIE_WHILE_LOADING, PREFIX=settings.CACHES["default"]["KEY_PREFIX"]) as loader:
        assert loader.wait(timeout=60) == -signal.SIGKILL
    assert not lock_elsewhere()
    load = slowly(Entry(1, "value"))
    assert set(at_once(*[partial(cache.get, "k", load)] * 10)) == {"value"}
    assert load.call_count == 1


def test_the_wait_for_a_stuck_loader_is_bounded(threads, monkeypatch):
    monkeypatch.setattr(stampede, "LONGEST_WAIT", 0.1)
    with loading(threads, Entry(1, "late")):
        assert threads.submit(cache.get, "k", lambda: Entry(1, "mine")).result(timeout=1) == "mine"


def test_a_loader_that_outlasts_its_lock_does_not_release_its_successors(threads, monkeypatch):
    monkeypatch.setattr(stampede, "LOCK_SECONDS", 0.05)
    with loading(threads, Entry(1, "late")) as leader:
        eventually(lock_elsewhere, timeout=5)
    leader.result()
    cache.repair({"k": 2})
    assert not lock_elsewhere("a third")


@pytest.mark.parametrize("loader", ["thread", "process"])
def test_a_waiter_holds_no_database_connection(threads, waiting, loader):
    used = []

    def read():
        for alias in ("default", "inventory"):
            connections[alias].ensure_connection()
            used.append(connections[alias])
        return cache.get("k", lambda: Entry(1, "value"))

    if loader == "process":
        assert lock_elsewhere()
    with loading(threads, Entry(1, "value")) if loader == "thread" else transaction.atomic():
        reader = threads.submit(read)
        eventually(lambda: [database.connection for database in used] == [None, None], timeout=1.5)
        assert not reader.done()
        store.release([cache._address("k")], "theirs")
    assert reader.result() == "value"


def test_waiting_does_not_end_a_transaction_in_another_database(django_user_model):
    assert lock_elsewhere(seconds=0.1)
    with transaction.atomic():
        django_user_model.objects.create(username="ada")
        cache.get("k", lambda: Entry(1, "value"))
    assert django_user_model.objects.filter(username="ada").exists()


def test_overlapping_pages_load_each_key_once_and_do_not_deadlock():
    keys, loaded = [str(number) for number in range(60)], []
    pages = [random.Random(seed).sample(keys, 30) for seed in range(12)]

    def load(misses):
        loaded.extend(misses)
        time.sleep(0.05)
        return {key: Entry(1, key) for key in misses}

    started = time.monotonic()
    results = at_once(*(partial(cache.get_many, page, load) for page in pages))
    assert time.monotonic() - started < stampede.LOCK_SECONDS
    assert [list(result.values()) for result in results] == pages
    assert sorted(loaded) == sorted(set().union(*pages))


def test_a_cold_page_costs_four_round_trips_and_a_warm_one_one(monkeypatch):
    redis = get_redis_connection()
    monkeypatch.setattr(redis, "execute_command", Mock(wraps=redis.execute_command))
    for total in (4, 5):
        cache.get_many([str(number) for number in range(100)], lambda keys: dict.fromkeys(keys, Entry(1, "value")))
        assert redis.execute_command.call_count == total


@pytest.mark.parametrize("ending", ["invalidated", "expired"])
def test_the_stale_option_serves_the_old_value_while_one_caller_refreshes(threads, waiting, ending):
    lenient.get("k", lambda: Entry(1, "old"))
    if ending == "invalidated":
        lenient.repair({"k": 2})
    else:
        get_redis_connection().expire(lenient._address("k"), 0)
    with loading(threads, Entry(2, "new"), lenient) as leader:
        assert lenient.get("k", lambda: Entry(2, "loaded twice")) == "old"
    assert not waiting.called
    assert leader.result() == lenient.get("k", lambda: Entry(2, "loaded twice")) == "new"


def test_a_value_is_not_served_for_longer_than_it_may_be_stale(threads, waiting):
    brief = VersionedCache("brief", using="inventory", stale_for=1)
    brief.get("k", lambda: Entry(1, "old"))
    versions = iter(range(2, 1000))
    stale = f"{brief._address('k')}#stale"
    eventually(lambda: brief.repair({"k": next(versions)}) or not get_redis_connection().exists(stale), timeout=3)
    with loading(threads, Entry(1000, "new"), brief):
        reader = threads.submit(brief.get, "k", lambda: Entry(1000, "loaded twice"))
        eventually(lambda: waiting.called)
    assert reader.result() == "new"
