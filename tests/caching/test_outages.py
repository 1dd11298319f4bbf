import time
from functools import partial
from unittest.mock import Mock

import pytest
from django.db import transaction
from redis import RedisError

from caching import Entry, VersionedCache
from caching.breaker import Breaker
from outbox import Unavailable, after_commit
from tests.support.waiting import eventually

pytestmark = [pytest.mark.django_db(databases=["inventory"], transaction=True), pytest.mark.alone]

cache = VersionedCache("thing", using="inventory")


@pytest.fixture(params=["cut", "silence"])
def outage(request, redis_proxy):
    """Redis holds version 1 of a key, then fails."""
    cache.get("k", lambda: Entry(1, "old"))
    getattr(redis_proxy, request.param)()
    return redis_proxy


def test_reads_are_right_quick_and_quiet_while_redis_is_down(outage, caplog):
    started = time.monotonic()
    assert {cache.get("k", lambda: Entry(2, "new")) for _ in range(50)} == {"new"}
    assert time.monotonic() - started < 1
    assert [record.name for record in caplog.records] == ["caching.breaker"]


def test_a_batch_of_failing_invalidations_is_quick_and_later_callbacks_run(outage, caplog):
    later = []
    started = time.monotonic()
    with transaction.atomic(using="inventory"):
        for version in range(300):
            cache.invalidate_on_commit({"k": version})
        after_commit(partial(later.append, "ran"), using="inventory")
    assert time.monotonic() - started < 1
    assert later == ["ran"]
    assert [record.name for record in caplog.records] == ["caching.breaker"]


def test_a_repair_insists_until_redis_returns_with_its_old_data(outage):
    with transaction.atomic(using="inventory"):
        cache.invalidate_on_commit({"k": 2})
    with pytest.raises(Unavailable):
        cache.repair({"k": 2})
    outage.heal()
    eventually(lambda: cache.get("k", lambda: Entry(2, "new")) == "old", timeout=5)
    cache.repair({"k": 2})
    assert cache.get("k", lambda: Entry(2, "new")) == "new"


def test_only_one_caller_tries_a_failed_redis_again():
    breaker = Breaker(pause=0.2)
    breaker.attempt(Mock(side_effect=RedisError))
    during_the_trial = eventually(lambda: breaker.attempt(lambda: [breaker.attempt(lambda: "let through")]))
    assert during_the_trial == [None]
    assert breaker.attempt(lambda: "let through") == "let through"
