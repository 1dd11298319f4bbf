from decimal import Decimal
from unittest.mock import Mock

import pytest
from django.core.cache import cache as backend
from django.db import transaction
from django_redis import get_redis_connection
from hypothesis import given
from hypothesis import strategies as st

from caching import Entry, VersionedCache, stampede, versioned

pytestmark = pytest.mark.django_db(databases=["inventory"], transaction=True)

cache = VersionedCache("thing", using="inventory")


def commit(versions):
    with transaction.atomic(using="inventory"):
        cache.invalidate_on_commit(versions)


def ttl(key):
    return get_redis_connection().ttl(backend.make_key(f"thing:{key}"))


@pytest.mark.parametrize("value", [{"a": [1, "é"]}, 0, "", False])
def test_a_value_is_loaded_once(value):
    load = Mock(return_value=Entry(1, value))
    assert [cache.get("k", load), cache.get("k", load)] == [value, value]
    assert load.call_count == 1


def test_a_miss_and_a_hit_give_the_same_types():
    assert [cache.get("k", lambda: Entry(1, (Decimal("0.10"),))) for _ in range(2)] == [["0.10"], ["0.10"]]


def test_only_the_misses_of_many_keys_are_loaded():
    cache.get("b", lambda: Entry(1, "B"))
    load = Mock(return_value={"a": Entry(1, "A")})
    for _ in range(2):
        assert cache.get_many(["a", "b", "c"], load) == {"a": "A", "b": "B", "c": None}
    load.assert_called_once_with(["a", "c"])


@pytest.mark.parametrize("old", [Entry(9, "old"), None], ids=["old row", "not found"])
@pytest.mark.parametrize("refilled", [False, True], ids=["invalidated", "refilled"])
def test_a_slow_reader_cannot_store_what_a_writer_has_replaced(old, refilled, monkeypatch):
    monkeypatch.setattr(stampede, "LONGEST_WAIT", 0)

    def overtaken_load():
        commit({"k": 10})
        if refilled:
            cache.get("k", lambda: Entry(10, "new"))
        return old

    cache.get("k", overtaken_load)
    assert cache.get("k", lambda: Entry(10, "new")) == "new"
    assert cache.get("k", lambda: Entry(10, "loaded again")) == "new"


def test_a_reader_that_may_have_outlasted_an_invalidation_stores_nothing(monkeypatch):
    monkeypatch.setattr(versioned, "SLOWEST_LOAD", 0)
    cache.get("k", lambda: Entry(1, "old"))
    assert cache.get("k", lambda: Entry(2, "new")) == "new"


def test_a_late_invalidation_does_not_let_older_values_back_in():
    commit({"k": 3})
    commit({"k": 2})
    cache.get("k", lambda: Entry(2, "old"))
    assert cache.get("k", lambda: Entry(3, "new")) == "new"


def test_a_creation_ends_a_cached_not_found():
    assert cache.get("k", lambda: None) is None
    assert cache.get("k", lambda: Entry(1, "new")) is None
    commit({"k": 1})
    assert cache.get("k", lambda: Entry(1, "new")) == "new"


@pytest.mark.parametrize("announced", [True, False])
def test_not_found_is_cached_again_after_a_deletion_until_the_row_returns(announced):
    commit({"k": 3})
    if announced:
        cache.repair({}, deleted={"k": 3})
    assert cache.get("k", lambda: None) is None
    cache.repair({}, deleted={"k": 3})
    assert cache.get("k", lambda: Entry(4, "back")) is None
    commit({"k": 4})
    assert cache.get("k", lambda: Entry(4, "back")) == "back"


def test_a_slow_reader_cannot_store_a_row_that_has_been_deleted():
    cache.get("k", lambda: cache.repair({}, deleted={"k": 3}) or Entry(3, "old"))
    assert cache.get("k", lambda: None) is None


def test_a_repair_drops_only_what_is_out_of_date():
    cache.get_many(["stale", "fresh"], lambda _: {"stale": Entry(1, "kept"), "fresh": Entry(2, "kept")})
    cache.repair({"stale": 2, "fresh": 2})
    after = cache.get_many(["stale", "fresh"], lambda keys: dict.fromkeys(keys, Entry(2, "loaded")))
    assert after == {"stale": "loaded", "fresh": "kept"}


def test_a_transaction_that_rolls_back_leaves_no_trace():
    cache.get("k", lambda: Entry(1, "committed"))
    with transaction.atomic(using="inventory"):
        cache.invalidate_on_commit({"k": 2})
        assert cache.get("k", lambda: Entry(2, "uncommitted")) == "uncommitted"
        transaction.set_rollback(True, using="inventory")
    assert cache.get("k", lambda: Entry(1, "loaded again")) == "committed"


def test_invalidating_the_largest_basket_is_one_round_trip(monkeypatch):
    keys = [str(number) for number in range(2000)]
    cache.get_many(keys, lambda keys: dict.fromkeys(keys, Entry(1, "old")))
    redis = get_redis_connection()
    monkeypatch.setattr(redis, "execute_command", Mock(wraps=redis.execute_command))
    commit(dict.fromkeys(keys, 2))
    assert redis.execute_command.call_count == 1
    assert set(cache.get_many(keys, lambda keys: dict.fromkeys(keys, Entry(2, "new"))).values()) == {"new"}


def test_everything_expires_and_not_all_at_once():
    keys = [str(number) for number in range(50)]
    cache.get_many([*keys, "missing"], lambda _: dict.fromkeys(keys, Entry(1, "value")))
    commit({"invalidated": 1})
    lifetimes = {ttl(key) for key in keys}
    assert 13 * 60 < min(lifetimes) < max(lifetimes) - 30 < 16 * 60 + 1
    assert 20 < ttl("missing") <= 30
    assert 14 * 60 < ttl("invalidated") <= 15 * 60


def test_a_colon_in_a_key_cannot_reach_another_cache():
    cache.get("x:k", lambda: Entry(1, "mine"))
    assert VersionedCache("thing:x", using="inventory").get("k", lambda: Entry(1, "theirs")) == "theirs"


@given(st.text(st.characters() | st.sampled_from("\0\ud800*{}:%' \n")))
def test_any_text_is_a_key_of_its_own(key):
    cache.get(key, lambda: Entry(1, ascii(key)))
    assert cache.get(key, lambda: None) == ascii(key)
