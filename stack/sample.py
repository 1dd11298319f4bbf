"""Stocks a few products and follows one order, over HTTP as any client would."""

import json
import os
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

from stack.errors import StackError

PRODUCTS = {
    "KETTLE": {"name": "Stovetop kettle", "price": "24.50", "on_hand": 1000},
    "TEAPOT": {"name": "Stoneware teapot", "price": "18.00", "on_hand": 1000},
    "MUG": {"name": "Enamel mug", "price": "6.25", "on_hand": 1000},
    "TEA": {"name": "Assam tea, 250 g", "price": "4.80", "on_hand": 1000},
}
GOAL = "shipped"
PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Order:
    id: str
    status: str
    total: str
    currency: str


class Shop:
    def __init__(self, env: Mapping[str, str], between_tries: Callable[[], None] = lambda: None) -> None:
        self._env = env
        self._between_tries = between_tries
        self._deadline = time.monotonic() + PATIENCE_SECONDS

    def follow_order(self) -> Order:
        body = {"items": [{"sku": self._stock_products(), "quantity": 1}], "payment_method": "pm_card_visa"}
        key = str(uuid.uuid4())
        # The price list is filled from Kafka, so a new product is unknown to `orders` for a moment.
        while (order := self._call("POST", "/orders", "CUSTOMER_TOKEN", body, key=key, also=400)).get("code"):
            if order["code"] != "unknown_sku":
                raise StackError(f"The sample order was refused: {order}")
            self._pause("The products did not reach the price list; see the logs of relay and consumer-orders")
        while order["status"] != GOAL:
            if order["status"] == "cancelled":
                raise StackError(f"The sample order {order['id']} was cancelled: {order['cancel_reason']}")
            self._pause(f"The sample order is still {order['status']}; see the logs of relay, worker and the consumers")
            order = self._call("GET", f"/orders/{order['id']}", "CUSTOMER_TOKEN")
        return Order(order["id"], order["status"], order["total"], order["currency"])

    def _stock_products(self) -> str:
        """Adds the missing products, leaves the others as they are, and returns the one with most in stock."""
        available = {}
        for sku, fields in PRODUCTS.items():
            product = self._call("GET", f"/products/{sku}", "STAFF_TOKEN", also=404)
            if "available" not in product:
                product = self._call("PUT", f"/products/{sku}", "STAFF_TOKEN", fields)
            available[sku] = product["available"]
        return max(available, key=available.__getitem__)

    def _call(self, method: str, path: str, token: str, body: object = None, *, key: str = "", also: int = 0) -> Any:
        """Returns the body of a success, or of the status `also`. Tries again while the server is unwell."""
        headers = {"Authorization": f"Token {self._env[token]}", "Content-Type": "application/json"}
        if key:
            headers["Idempotency-Key"] = key
        while True:
            connection = HTTPConnection(urlsplit(self._env["ORDERBOX_URL"]).netloc, timeout=30)
            try:
                connection.request(method, path, json.dumps(body) if body else None, headers)
                response = connection.getresponse()
                status, text = response.status, response.read().decode()
            except (OSError, HTTPException) as error:
                status, text = 503, str(error)
            finally:
                connection.close()
            if status < 300 or status == also:
                return json.loads(text)
            problem = f"{method} {path} failed with {status} {text[:300]}; see the log of web"
            if status != 503:
                raise StackError(problem)
            self._pause(problem)

    def _pause(self, problem: str) -> None:
        self._between_tries()
        if time.monotonic() > self._deadline:
            raise StackError(problem)
        time.sleep(0.2)


if __name__ == "__main__":  # How the Compose stack is tried.
    try:
        print(Shop(os.environ).follow_order())
    except StackError as failure:
        sys.exit(str(failure))
