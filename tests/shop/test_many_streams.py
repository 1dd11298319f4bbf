"""A thousand streams behind nginx. Run with -s for the figures."""

import resource
import socket
import statistics
import struct
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil
import pytest
from django.db import connections

from tests.orders.shop import basket, stock
from tests.shop.live import advance, as_listener, granian, new_orders
from tests.shop.nginx import nginx
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.slow,
    pytest.mark.soak,
    pytest.mark.django_db(databases=["default", "orders"], transaction=True),
    pytest.mark.alone,
]
STREAMS, POOL_SIZE = 1000, 10


@pytest.fixture(autouse=True)
def _enough_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def read_until(stream, status):
    received = b""
    while f'"status": "{status}"'.encode() not in received:
        received += (chunk := stream.recv(4096))
        assert chunk, received


def database_connections():
    """The most that others have open to one of this run's databases."""
    names = [connections[alias].settings_dict["NAME"] for alias in ("default", "orders")]
    with connections["orders"].cursor() as cursor:
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = ANY(%s) AND application_name = 'streams' "
            "GROUP BY datname ORDER BY 1 DESC",
            [names],
        )
        return cursor.fetchone()[0]


def checkout_times(http, count=100):
    responses = [http.post("/orders", json=basket()) for _ in range(count)]
    assert {response.status_code for response in responses} == {201}
    return [response.elapsed.total_seconds() for response in responses]


def summary(seconds):
    return f"median {statistics.median(seconds) * 1000:.0f} ms, worst {max(seconds) * 1000:.0f} ms"


def test_a_thousand_streams_share_the_pool_get_prompt_updates_and_give_everything_back(customer):
    stock(KETTLE="24.99")
    orders, headers = new_orders(customer, STREAMS), as_listener(customer)
    with ExitStack() as stack:
        direct, server = stack.enter_context(granian(PGAPPNAME="streams", DATABASE_POOL_SIZE=str(POOL_SIZE)))
        port = stack.enter_context(nginx(direct.base_url.port))
        token = {"Authorization": headers["Authorization"]}
        http = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=token, trust_env=False))

        def usage():
            processes = psutil.Process(server.pid).children()
            each = [(it.num_fds(), it.num_threads(), it.memory_info().rss // 2**20) for it in processes]
            return dict(zip(("files", "threads", "MiB"), map(sum, zip(*each, strict=True)), strict=True))

        def listen(order):
            stream = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=20))
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            stream.sendall(f"GET /orders/{order}/stream HTTP/1.1\r\nHost: localhost\r\n{lines}\r\n".encode())
            read_until(stream, "pending")
            return stream

        def delay(status, indexes):
            began = time.monotonic()
            advance(status, *(orders[index] for index in indexes))
            for index in indexes:
                read_until(streams[index], status)
            return time.monotonic() - began

        checkout_times(http, 5)
        alone, before = checkout_times(http), usage()
        with ThreadPoolExecutor(2 * POOL_SIZE) as clients:
            streams = list(clients.map(listen, orders))
        crowded, during, held = checkout_times(http), usage(), database_connections()
        one = [delay("confirmed", [index]) for index in range(20)]
        every = delay("confirmed", range(20, STREAMS))
        missing = http.get(f"/orders/{uuid.uuid4()}/stream", headers=headers)

        for stream in streams:
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # A reset, no goodbye.
            stream.close()
        # What may stay is the two pools and the threads that they and the watcher share.
        eventually(lambda: all(usage()[kind] <= before[kind] + 4 * POOL_SIZE for kind in ("files", "threads")))
        print(f"\nPOST /orders alone: {summary(alone)}; with streams: {summary(crowded)}")
        print(f"One update: {summary(one)}; all others at once: {every:.2f} s; connections to a database: {held}")
        print(f"Before: {before}; with streams: {during}; after: {usage()}")

    assert during["files"] >= STREAMS
    assert held <= POOL_SIZE
    assert statistics.median(crowded) < 3 * statistics.median(alone) + 0.1
    assert statistics.median(one) < 1
    assert every < 10
    assert (missing.status_code, missing.json()["code"]) == (404, "not_found")
