"""Keeps orders and deliveries arriving while the faults strike, and times how soon work resumes after each."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from random import Random

import psycopg

from stack.chaos.customers import PLENTIFUL, Customers, Purchase
from stack.chaos.shop import Shop
from stack.warehouse import Warehouse

ORDERS_PER_SECOND = 15
DELIVERIES_PER_SECOND = 2
CLIENTS = 16
# Past so many unfinished orders, customers wait. The load can saturate a small machine, and a recovery would then time
# the queue for a core, so it eases while the probes are under way.
MOST_UNFINISHED, MOST_WHILE_PROBING = 30, 12
PROBES = 6  # Enough to cross nearly every process, since twins share the partitions.
PATIENCE_SECONDS = 90


@contextmanager
def running(customers: Customers, shop: Shop, seed: int) -> Iterator[None]:
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        arrivals = thread.submit(_arrive, customers, shop, Random(seed), stop)
        try:
            yield
        except BaseException:
            customers.gone.set()
            raise
        finally:
            stop.set()
    arrivals.result()


@contextmanager
def restocking(warehouse: Warehouse, seed: int) -> Iterator[Counter[str]]:
    """Yields how much of each product has been delivered. A third of the records repeat an earlier delivery."""
    stop, random, delivered = threading.Event(), Random(seed), Counter[str]()

    def deliver() -> None:
        made: list[tuple[str, str, int]] = []
        while not stop.wait(1 / DELIVERIES_PER_SECOND):
            sku, quantity = random.choice(list(PLENTIFUL)), random.randint(1, 9)
            made.append((f"D-{len(made)}", sku, quantity))
            delivered[sku] += quantity
            for delivery in (made[-1], *random.sample(made, len(made) % 2)):
                warehouse.deliver(*delivery)

    with ThreadPoolExecutor(1) as thread:
        deliveries = thread.submit(deliver)
        try:
            yield delivered
        finally:
            stop.set()
    deliveries.result()
    warehouse.flush()


def _arrive(customers: Customers, shop: Shop, random: Random, stop: threading.Event) -> None:
    visits: list[Future[None]] = []
    free = threading.Semaphore(CLIENTS)
    with ThreadPoolExecutor(CLIENTS) as clients:
        while not stop.is_set():
            second_ends = time.monotonic() + 1
            unfinished = 0
            with suppress(psycopg.OperationalError):
                unfinished = shop.unfinished()
            most = MOST_WHILE_PROBING if customers.probing else MOST_UNFINISHED
            for left in range(min(ORDERS_PER_SECOND, most - unfinished), 0, -1):
                if free.acquire(blocking=False):
                    visits.append(clients.submit(customers.buy, Purchase.draw(random, len(visits))))
                    visits[-1].add_done_callback(lambda _: free.release())
                stop.wait((second_ends - time.monotonic()) / left)
            stop.wait(second_ends - time.monotonic())
    for visit in visits:
        visit.result()


def recovery(customers: Customers, shop: Shop) -> float | None:
    """Places some plain orders now. Returns the seconds until all have ended, or None if they do not."""
    customers.probing = True
    try:
        return _probe(customers, shop)
    finally:
        customers.probing = False


def _probe(customers: Customers, shop: Shop) -> float | None:
    started = time.monotonic()
    probes = [Purchase({sku: 1}) for sku in list(PLENTIFUL)[:PROBES]]
    for probe in probes:
        customers.buy(probe)
    while (seconds := time.monotonic() - started) < PATIENCE_SECONDS:
        with suppress(psycopg.OperationalError):
            if not shop.unfinished([probe.answers[0]["id"] for probe in probes]):
                return seconds
        time.sleep(0.2)
    return None
