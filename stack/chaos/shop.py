"""What really happened, read from the databases and from the audit."""

import json
import time
from decimal import Decimal
from typing import Any, NamedTuple

import psycopg

from stack.errors import StackError
from stack.runtime import Stack


class Order(NamedTuple):
    outcome: str  # The reason for its cancellation, or else its status.
    total: Decimal
    seconds: float | None  # From its placing to its end.


class Shop:
    def __init__(self, stack: Stack) -> None:
        self._stack, self._env = stack, stack.env

    def unfinished(self, among: list[str] | None = None) -> int:
        query = "SELECT count(*) FROM orders_order WHERE ended_at IS NULL AND coalesce(id = ANY(%s::uuid[]), true)"
        return int(self._ask("orders", query, among)[0][0])

    def orders(self) -> dict[str, Order]:
        query = """
            SELECT id::text, coalesce(nullif(cancel_reason, ''), status), total,
                   date_part('epoch', ended_at - created_at)
            FROM orders_order
        """
        return {id: Order(*rest) for id, *rest in self._ask("orders", query)}

    def wait_until_relayed(self, service: str, seconds: float) -> None:
        """Until the events that have been written by now are sent."""
        [(last,)] = self._ask(service, "SELECT max(position) FROM outbox_event")
        deadline = time.monotonic() + seconds
        while self._ask(service, "SELECT FROM outbox_event WHERE status = 'PENDING' AND position <= %s", last):
            if time.monotonic() > deadline:
                raise StackError(f"The outbox of {service} was not relayed within {seconds} s.")
            time.sleep(0.1)

    def on_hand(self) -> dict[str, int]:
        return dict(self._ask("inventory", "SELECT sku, on_hand FROM inventory_product"))

    def audit(self) -> dict[str, Any]:
        result = self._stack.manage("audit", "--json", check=False)
        if not result.stdout:
            raise StackError(f"manage.py audit failed:\n\n{result.stderr}")
        return dict(json.loads(result.stdout))

    def _ask(self, service: str, query: str, *parameters: object) -> list[Any]:
        with psycopg.connect(self._env[f"{service.upper()}_DATABASE_URL"], connect_timeout=2) as connection:
            return connection.execute(query, parameters).fetchall()
