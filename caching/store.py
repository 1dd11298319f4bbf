"""The Redis side of the cache. Each function is one atomic round trip.

A key holds a hash with a `version` and a JSON `value`. Invalidating leaves the new version with no
value. Deleting the key instead would let a reader that loaded the old row store it afterwards.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from django_redis import get_redis_connection

READ = """
local values = {}
for i, key in ipairs(KEYS) do
    values[i] = redis.call('HGET', key, 'value')
end
return values
"""

FILL = """
for i, key in ipairs(KEYS) do
    local version, value, ttl = unpack(ARGV, 3 * i - 2, 3 * i)
    local known = redis.call('HGET', key, 'version')
    if not known or tonumber(known) <= tonumber(version) then
        redis.call('HSET', key, 'version', version, 'value', value)
        redis.call('EXPIRE', key, ttl)
    end
end
"""

INVALIDATE = """
for i, key in ipairs(KEYS) do
    local version, ttl = ARGV[i + 1], ARGV[1]
    local known = redis.call('HGET', key, 'version')
    if not known or tonumber(known) < tonumber(version) then
        redis.call('HSET', key, 'version', version)
        redis.call('HDEL', key, 'value')
        redis.call('EXPIRE', key, ttl)
    end
end
"""


class Record(NamedTuple):
    version: int
    value: str
    ttl: int


def read(keys: Sequence[str]) -> list[bytes | None]:
    """Return each key's value, or None where it has none."""
    return list(_run(READ, keys, []))


def fill(records: Mapping[str, Record]) -> None:
    """Store each record, unless a newer version of it is known."""
    _run(FILL, list(records), [field for record in records.values() for field in record])


def invalidate(versions: Mapping[str, int], ttl: int) -> None:
    """Drop each value that is older than the version given, and refuse such values for `ttl` seconds."""
    _run(INVALIDATE, list(versions), [ttl, *versions.values()])


def _run(script: str, keys: Sequence[str], arguments: Sequence[int | str]) -> Any:
    # The scripts are short, and EVALSHA would cost two more round trips whenever Redis has forgotten one.
    return get_redis_connection().eval(script, len(keys), *keys, *arguments)
