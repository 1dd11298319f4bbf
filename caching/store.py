"""The Redis side of the cache. Each function is one atomic round trip, however many keys it is given.

A key holds a hash with a `stamp`, which only rises, and a JSON `value`. Invalidating leaves the new stamp with no
value. Deleting the key instead would let a reader that loaded the old row store it afterwards.

Beside it are KEY#lock while someone loads it, and KEY#stale if the cache may serve old values.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from django_redis import get_redis_connection

NO_STAMP = -1

READ = """
local values = {}
for i, key in ipairs(KEYS) do
    values[i] = redis.call('HGET', key, 'value')
end
return values
"""

# redis-py's Lock would cost two round trips for each key of a page. It also could not read and lock in one step,
# so a caller could win the lock just after another had stored the value.
CLAIM = """
local token, milliseconds, serve_stale = unpack(ARGV)
local claims = {}
for i, key in ipairs(KEYS) do
    local value, stamp = unpack(redis.call('HMGET', key, 'value', 'stamp'))
    local won = not value and redis.call('SET', key .. '#lock', token, 'NX', 'PX', milliseconds)
    if not value and not won and serve_stale == '1' then
        value = redis.call('GET', key .. '#stale')
    end
    claims[i] = {value, stamp, won}
end
return claims
"""

RELEASE = """
for _, key in ipairs(KEYS) do
    if redis.call('GET', key .. '#lock') == ARGV[1] then
        redis.call('DEL', key .. '#lock')
    end
end
"""

FILL = """
local stale_for = tonumber(ARGV[1])
for i, key in ipairs(KEYS) do
    local stamp, value, ttl = unpack(ARGV, 3 * i - 1, 3 * i + 1)
    local known = redis.call('HGET', key, 'stamp')
    if not known or tonumber(known) <= tonumber(stamp) then
        redis.call('HSET', key, 'stamp', stamp, 'value', value)
        redis.call('EXPIRE', key, ttl)
        if stale_for > 0 then
            redis.call('SET', key .. '#stale', value, 'EX', ttl + stale_for)
        end
    end
end
"""

INVALIDATE = """
local ttl, stale_for = ARGV[1], tonumber(ARGV[2])
for i, key in ipairs(KEYS) do
    local stamp = ARGV[i + 2]
    local known = redis.call('HGET', key, 'stamp')
    if not known or tonumber(known) < tonumber(stamp) then
        redis.call('HSET', key, 'stamp', stamp)
        redis.call('HDEL', key, 'value')
        redis.call('EXPIRE', key, ttl)
        if stale_for > 0 and redis.call('PTTL', key .. '#stale') > 1000 * stale_for then
            redis.call('EXPIRE', key .. '#stale', stale_for)
        end
    end
end
"""

COUNT = """
local count = redis.call('INCR', KEYS[1])
if count == 1 then
    redis.call('EXPIRE', KEYS[1], ARGV[1])
end
return {count, redis.call('TTL', KEYS[1])}
"""


class Record(NamedTuple):
    stamp: int
    value: str
    ttl: int


class Claim(NamedTuple):
    value: str | None
    stamp: int
    won: bool


def read(keys: Sequence[str]) -> dict[str, str]:
    """Return the values of the keys that have one."""
    return {key: value.decode() for key, value in zip(keys, _run(READ, keys, []), strict=True) if value}


def claim(keys: Sequence[str], token: str, seconds: float, *, serve_stale: bool) -> dict[str, Claim]:
    """Read each key, and lock it if it has no value and no lock. A key that another has locked may give a stale one."""
    rows = _run(CLAIM, keys, [token, round(seconds * 1000), int(serve_stale)])
    return {
        key: Claim(value.decode() if value else None, int(stamp or NO_STAMP), bool(won))
        for key, (value, stamp, won) in zip(keys, rows, strict=True)
    }


def release(keys: Sequence[str], token: str) -> None:
    """Unlock the keys, except where the lock has expired and passed to someone else."""
    _run(RELEASE, keys, [token])


def fill(records: Mapping[str, Record], stale_for: int) -> None:
    """Store each record, unless its key has a higher stamp."""
    _run(FILL, list(records), [stale_for, *(field for record in records.values() for field in record)])


def invalidate(stamps: Mapping[str, int], ttl: int, stale_for: int) -> None:
    """Drop each value whose stamp is lower than the one given, and refuse such values for `ttl` seconds."""
    _run(INVALIDATE, list(stamps), [ttl, stale_for, *stamps.values()])


def delete_all(prefix: str) -> None:
    """Unlike the others, this takes many round trips, and is not atomic."""
    redis = get_redis_connection()
    for key in redis.scan_iter(match=f"{prefix}*", count=1000):
        redis.unlink(key)


def count(key: str, seconds: int) -> tuple[int, int]:
    """Add one to a count that lasts for `seconds` from its start. Return it, and the seconds that it has left."""
    total, left = _run(COUNT, [key], [seconds])
    return total, left


def _run(script: str, keys: Sequence[str], arguments: Sequence[int | str]) -> Any:
    # The scripts are short, and EVALSHA would cost two more round trips whenever Redis has forgotten one.
    return get_redis_connection().eval(script, len(keys), *keys, *arguments)
