"""One loop per process that finds the changes for all of its streams, with one query.

It polls. LISTEN does not work behind PgBouncer, and Redis or Kafka would be one more server that can be down.
"""

import asyncio
import contextvars
import logging
import signal
import threading
from collections.abc import Callable
from types import FrameType
from uuid import UUID

from django.db import connections

from orders import history
from orders.models import Order

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2
CHANGED = f"""
    SELECT {", ".join(history.COLUMNS)}
    FROM orders_order JOIN unnest(%s::uuid[], %s::bigint[]) AS seen (order_id, number) ON id = order_id
    WHERE sequence > number
"""


class Watcher:
    def __init__(self) -> None:
        self.closing = False
        self._waiting: dict[asyncio.Future[Order | None], Order] = {}
        self._polling: asyncio.Task[None] | None = None

    @property
    def listeners(self) -> int:
        return len(self._waiting)

    async def newer(self, order: Order, timeout: float) -> Order | None:
        """A later state of the order. None if there is none within the timeout, or the process is closing."""
        if self.closing:
            return None
        change: asyncio.Future[Order | None] = asyncio.get_running_loop().create_future()
        self._waiting[change] = order
        try:
            self._start()
            await asyncio.wait([change], timeout=timeout)
        finally:
            del self._waiting[change]
        return change.result() if change.done() else None

    def close(self) -> None:
        self.closing = True
        for change in self._waiting:
            if not change.done():
                change.set_result(None)

    def _start(self) -> None:
        if self._polling is None:
            _on_shutdown(self.close)
        if self._polling is None or self._polling.done():
            # In a context of its own, or it would carry the trace of the request that happened to come first.
            self._polling = asyncio.create_task(self._poll(), context=contextvars.Context())

    async def _poll(self) -> None:
        failing = False
        while self._waiting:
            try:
                await self._look()
                failing = False
            except Exception:  # If this loop ended, every stream would stay open and fall silent.
                if not failing:
                    logger.warning("Streams get no updates until the orders can be read again.", exc_info=True)
                failing = True
            await asyncio.sleep(POLL_SECONDS)

    async def _look(self) -> None:
        seen: dict[UUID, int] = {}
        for order in self._waiting.values():
            seen[order.id] = min(order.sequence, seen.get(order.id, order.sequence))
        changed = await asyncio.to_thread(_changed_since, seen)
        for change, order in self._waiting.items():
            latest = changed.get(order.id, order)
            if latest.sequence > order.sequence and not change.done():
                change.set_result(latest)


def _changed_since(seen: dict[UUID, int]) -> dict[UUID, Order]:
    try:
        return {order.id: order for order in Order.objects.raw(CHANGED, [list(seen), list(seen.values())])}
    finally:
        connections["orders"].close()  # Back to the pool: the next look may run on another thread.


def _on_shutdown(callback: Callable[[], None]) -> None:
    """A server that is told to stop waits for its open responses, and ASGI has no message that tells them so."""
    if threading.current_thread() is not threading.main_thread():
        return  # Python gives signals to the main thread alone.
    loop = asyncio.get_running_loop()

    def chain(number: signal.Signals) -> None:
        servers_own = signal.getsignal(number)
        if not callable(servers_own):
            return

        def handle(received: int, frame: FrameType | None) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(callback)
            servers_own(received, frame)

        signal.signal(number, handle)

    chain(signal.SIGTERM)
    chain(signal.SIGINT)


watcher = Watcher()
