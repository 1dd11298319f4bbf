import os
import signal
import uuid
from collections import defaultdict
from contextlib import contextmanager

import httpx
import psycopg

from stack.warehouse import Warehouse
from tests.support.waiting import eventually


class Shop:
    """A running stack, as its customers and operators reach it."""

    def __init__(self, stack):
        self.stack = stack
        self.env = env = stack.env
        self.customer = _client(env["ORDERBOX_URL"], f"Token {env['CUSTOMER_TOKEN']}")
        self.staff = _client(env["ORDERBOX_URL"], f"Token {env['STAFF_TOKEN']}")
        self.gateway = _client(env["STRIPE_API_BASE"], f"Bearer {env['STRIPE_API_KEY']}")

    def new_product(self, on_hand=100, price="10.00"):
        sku = uuid.uuid4().hex
        self.staff.put(
            f"/products/{sku}", json={"name": "Thing", "price": price, "on_hand": on_hand}
        ).raise_for_status()
        probe = {"items": [{"sku": sku, "quantity": 1}], "payment_method": "pm_card_visa", "expected_total": "0.01"}
        eventually(lambda: self.customer.post("/orders", json=probe).json()["code"] == "price_changed")
        return sku

    def order(self, *skus, card="pm_card_visa", **fields):
        body = {"items": [{"sku": sku, "quantity": 1} for sku in skus], "payment_method": card, **fields}
        response = self.customer.post("/orders", json=body)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def deliver(self, sku, quantity):
        warehouse = Warehouse(self.env["KAFKA_BOOTSTRAP_SERVERS"])
        delivery_id = uuid.uuid4().hex
        for _ in range(2):
            warehouse.deliver(delivery_id, sku, quantity)
        warehouse.flush()

    def outcome(self, order_id):
        """The reason of a cancelled order, "shipped", and None while it is under way."""
        order = self.customer.get(f"/orders/{order_id}").json()
        return None if order["status"] in ("pending", "confirmed") else order["cancel_reason"] or order["status"]

    def outcomes(self, order_ids, timeout=60):
        return [eventually(lambda: self.outcome(order_id), timeout) for order_id in order_ids]  # noqa: B023

    def until_the_deadlines_clock_stands_still(self):
        """Returns once four ticks in a row have been left out, from now on."""
        [(start,)] = self.sql("orders", "SELECT now()")
        still = "SELECT greatest(max(ticked_at), %s) < now() - interval '9 s' FROM orders_clock"
        eventually(lambda: self.sql("orders", still, start) == [(True,)], timeout=40, interval=0.5)

    def available(self, sku):
        return self.customer.get(f"/products/{sku}").json()["available"]

    def holds(self):
        """For each order, the cents of every hold that the gateway has for it."""
        return self._cents("requires_capture")

    def charges(self):
        """Likewise for what was captured, whether or not it was refunded later."""
        return self._cents("succeeded")

    def refunds(self):
        orders = {intent["id"]: intent["metadata"]["order_id"] for intent in self._listed("payment_intents")}
        refunds = defaultdict(list)
        for refund in self._listed("refunds"):
            refunds[orders[refund["payment_intent"]]].append(refund["amount"])
        return refunds

    def _cents(self, status):
        cents = defaultdict(list)
        for intent in self._listed("payment_intents"):
            if intent["status"] == status:
                cents[intent["metadata"]["order_id"]].append(intent["amount"])
        return cents

    def _listed(self, resource):
        query = {"limit": 100}
        while True:
            page = self.gateway.get(f"/v1/{resource}", params=query).json()
            yield from page["data"]
            if not page["has_more"]:
                return
            query["starting_after"] = page["data"][-1]["id"]

    @contextmanager
    def stopped(self, *names):
        self.stack.stop(*names)
        try:
            yield
        finally:
            self.stack.start(*names)

    @contextmanager
    def paused(self, name):
        """Quicker than `stopped`, for a few seconds."""
        os.kill(pid := self.pid(name), signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def sql(self, service, query, *parameters):
        """Without a service, in the database of users."""
        with psycopg.connect(self.env[f"{service.upper()}_DATABASE_URL" if service else "DATABASE_URL"]) as connection:
            cursor = connection.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def pid(self, name):
        return self.stack.status()[name]["pid"]

    def kill(self, *names):
        for name in names:
            os.kill(self.pid(name), signal.SIGKILL)


def _client(url, authorization):
    return httpx.Client(base_url=url, headers={"Authorization": authorization}, timeout=30, trust_env=False)
