"""One process of a crowd. For each SKU on its input it reads that product many times, and reports what it saw."""

import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from unittest.mock import patch

import django
from django.conf import settings
from django.db import connections
from django_redis import get_redis_connection

PROCESSES, THREADS, READS = 4, 50, 50


def without_protection(miss, keys):
    """Load at once, with no lock and no sharing. The stamps are still read, so that "not found" is still cached."""
    redis = get_redis_connection()
    return miss._load(keys, {key: int(redis.hget(key, "stamp") or -1) for key in keys})


def read_together(sku):
    from inventory import catalogue

    queries, start = [], Barrier(THREADS + 1)

    def count(execute, sql, *arguments):
        queries.append(sql)
        return execute(sql, *arguments)

    def read():
        start.wait()
        names = []
        for _ in range(READS):
            with connections["inventory"].execute_wrapper(count):
                names.append(next((product["name"] for product in catalogue.find([sku])), "not found"))
            connections["inventory"].close()  # As at the end of a request.
        return names

    with ThreadPoolExecutor(THREADS) as pool:
        readers = [pool.submit(read) for _ in range(THREADS)]
        print("ready", flush=True)
        sys.stdin.readline()
        start.wait()
        seen = Counter(name for reader in readers for name in reader.result())
    return {"seen": seen, "loads": sum("inventory_product" in sql for sql in queries)}


if __name__ == "__main__":
    prefix, protection = sys.argv[1:]
    settings.CACHES["default"]["KEY_PREFIX"] = prefix
    # On a busy machine the crowd can starve Redis of CPU, and an outage is not what is being measured.
    settings.CACHES["default"]["OPTIONS"] |= {"SOCKET_TIMEOUT": 5, "SOCKET_CONNECT_TIMEOUT": 5}
    django.setup()
    if protection == "off":
        patch("caching.stampede.Miss.resolve", without_protection).start()
    while line := sys.stdin.readline():
        print(json.dumps(read_together(line.strip())), flush=True)
