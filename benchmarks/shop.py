"""One version of the shop, driven over HTTP and measured from its own rows."""

import signal
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from itertools import pairwise
from typing import Any

import psutil
import psycopg
import urllib3

from benchmarks import meter, release
from benchmarks.meter import Run
from stack import leftovers
from stack.errors import StackError
from stack.runtime import Stack
from stack.sample import PRODUCTS

CLIENTS = 4
AT_ONCE = 20  # Orders that are placed whenever there is room for them.
SINGLE_ORDERS = 15

# The longest chain of an order that ships: each message, and the service that writes it.
CHAIN = {
    "OrderCreated": "orders",
    "PaymentRequested": "payments",
    "PaymentAuthorized": "payments",
    "OrderConfirmed": "orders",
    "PaymentCaptured": "payments",
    "CreateShipment": "orders",
    "ShipmentCreated": "shipping",
    "OrderShipped": "orders",
}
# What follows a shipment: how many rows each order has, and how to count those from an id on.
_AFTERMATH = {
    "notifications": (2, "notifications_mail", "sent"),
    "inventory": (1, "inventory_reservation", "sold"),
}


class Shop:
    def __init__(self, stack: Stack, prefix: str = "") -> None:
        """`prefix` starts the names of its processes."""
        self._stack, self._state, self._prefix = stack, stack.home.load(), prefix
        self._env = stack.env | (release.variables(self._state) if prefix else {})
        self._http = urllib3.PoolManager(maxsize=CLIENTS, retries=False)
        self._databases: dict[str, psycopg.Connection] = {}
        names = (it.name for it in stack.layout.application if it.name != "bare")
        self.processes = [name for name in names if name.startswith(release.PREFIX) == bool(prefix)]
        for sku, fields in PRODUCTS.items():
            self._call("PUT", "web", f"/products/{sku}", "STAFF_TOKEN", fields | {"on_hand": 10**6})
        meter.wait_until(
            lambda: self.ask("orders", "SELECT count(*) FROM orders_price") == [(len(PRODUCTS),)], "orders"
        )

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Even an idle shop would take a part of the cores from the other."""
        stopped = [it for name in self.processes for it in leftovers.freeze(self._stack.home, name)]
        try:
            yield
        finally:
            leftovers.send(stopped, signal.SIGCONT)

    def cpu_seconds(self, *, with_servers: bool = False) -> Counter[str]:
        names = [*self.processes, *(it.name for it in self._stack.layout.servers if with_servers)]
        statuses = self._stack.status()
        used: Any = {name: meter.cpu_seconds(psutil.Process(statuses[name]["pid"])) for name in names}
        return Counter({name.removeprefix(self._prefix): seconds for name, seconds in used.items()})

    def single_orders(self) -> tuple[Run, dict[str, float]]:
        """One order at a time, and the milliseconds of each step. A message's time is that of its outbox row."""
        rows = []
        for _ in range(SINGLE_ORDERS):
            asked = time.time()
            order = self.place()
            self._wait_for_at_most(0)
            time.sleep(0.1)  # For its last mail.
            written = dict(row for service in set(CHAIN.values()) for row in self._messages(service, order))
            rows.append([asked, *(written[message].timestamp() for message in CHAIN)])
        since_request = [[(at - row[0]) * 1000 for at in row[1:]] for row in rows]
        reached = dict(zip(CHAIN, map(statistics.median, zip(*since_request, strict=True)), strict=True))
        gaps = [[(later - earlier) * 1000 for earlier, later in pairwise(row)] for row in rows]
        steps = dict(zip(CHAIN, map(statistics.median, zip(*gaps, strict=True)), strict=True))
        return {"confirmed_ms": reached["OrderConfirmed"], "shipped_ms": reached["OrderShipped"]}, steps

    def flow(self, count: int, in_flight: int) -> Run:
        """From the first request until every order has shipped, its stock is sold and its mails are sent."""
        before = {service: self._last_id(service) for service in _AFTERMATH}
        orders: list[str] = []
        started, cpu_before = time.monotonic(), meter.machine_cpu_seconds()
        with ThreadPoolExecutor(CLIENTS) as clients:
            while len(orders) < count:
                self._wait_for_at_most(in_flight - AT_ONCE)
                orders += clients.map(self.place, ["web"] * AT_ONCE)
        self._wait_for_at_most(0)
        self._wait_for_aftermath(before, len(orders))
        seconds, cpu = time.monotonic() - started, meter.machine_cpu_seconds() - cpu_before
        query = "SELECT count(*) FROM orders_order WHERE status = 'shipped' AND id = ANY(%s::uuid[])"
        if (shipped := self.ask("orders", query, orders)[0][0]) != len(orders):
            raise StackError(f"Only {shipped} of {len(orders)} orders shipped.")
        return {"per_second": len(orders) / seconds, "machine_cpu_ms": cpu / len(orders) * 1000}

    def place(self, server: str = "web") -> str:
        items = [{"sku": sku, "quantity": 1} for sku in list(PRODUCTS)[:2]]
        address = {"name": "Customer", "line1": "1 Main St", "city": "Berlin", "postal_code": "10115", "country": "DE"}
        body = {"items": items, "payment_method": "pm_card_visa", "shipping_address": address}
        return str(self._call("POST", server, "/orders", "CUSTOMER_TOKEN", body)["id"])

    def database(self, service: str) -> psycopg.Connection:
        if service not in self._databases:
            url = self._env[f"{service.upper()}_DATABASE_URL"]
            self._databases[service] = psycopg.connect(url, autocommit=True, prepare_threshold=None)
        return self._databases[service]

    def ask(self, service: str, query: str, *parameters: object) -> list[Any]:
        return self.database(service).execute(query, parameters).fetchall()

    def _wait_for_at_most(self, unfinished: int) -> None:
        query = "SELECT count(*) FROM orders_order WHERE due IS NOT NULL"
        meter.wait_until(lambda: self.ask("orders", query)[0][0] <= unfinished, "orders")

    def _last_id(self, service: str) -> int:
        return int(self.ask(service, f"SELECT coalesce(max(id), 0) FROM {_AFTERMATH[service][1]}")[0][0])

    def _wait_for_aftermath(self, after: dict[str, int], orders: int) -> None:
        def is_done(service: str, each: int, table: str, status: str) -> bool:
            query = f"SELECT count(*) FROM {table} WHERE id > %s AND status = %s"
            return bool(self.ask(service, query, after[service], status)[0][0] >= each * orders)

        meter.wait_until(lambda: all(is_done(name, *it) for name, it in _AFTERMATH.items()), "mail or inventory")

    def _messages(self, service: str, order: str) -> list[tuple[str, datetime]]:
        return self.ask(service, "SELECT event_type, created_at FROM outbox_event WHERE aggregate_id = %s", order)

    def _call(self, method: str, server: str, path: str, token: str, body: object) -> Any:
        url = f"http://{self._state.address(self._prefix + server)}{path}"
        answer = self._http.request(method, url, json=body, headers={"Authorization": f"Token {self._env[token]}"})
        if answer.status >= 300:
            raise StackError(f"{method} {url} answered {answer.status}: {answer.data!r}")
        return answer.json()
