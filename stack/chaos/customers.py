"""Clients of the API that retry as real ones should, and remember all that they were told."""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from random import Random
from typing import Any

import urllib3

from stack.errors import StackError

PRICE = Decimal("4.10")
PLENTIFUL = {f"PLENTY-{number}": 1_000_000 for number in range(12)}
SCARCE = {f"SCARCE-{number}": 3 for number in range(100)}
ORDERS_PER_SCARCE_PRODUCT = 50
PATIENCE_SECONDS = 180
GOOD_CARD, BAD_CARD, REFUSED_POSTAL_CODE = "pm_card_visa", "pm_card_chargeDeclined", "00000"


@dataclass
class Purchase:
    basket: dict[str, int]
    card: str = GOOD_CARD
    postal_code: str = "10115"
    browses: bool = False  # Reading a product first keeps it in the cache, where a lost invalidation would show.
    clicks: int = 1  # How often the same request is sent, even though it was answered.
    cancel_after: float | None = None

    # What the customer was told.
    answers: list[dict[str, Any]] = field(default_factory=list)
    cancelled: bool = False

    @classmethod
    def draw(cls, random: Random, number: int) -> "Purchase":
        basket = {sku: random.randint(1, 3) for sku in random.sample(list(PLENTIFUL), random.randint(1, 3))}
        if random.random() < 0.15:
            basket[list(SCARCE)[number // ORDERS_PER_SCARCE_PRODUCT % len(SCARCE)]] = 1
        return cls(
            basket,
            card=random.choices([GOOD_CARD, BAD_CARD, "pm_sandbox_lost_reply"], [90, 6, 4])[0],
            postal_code=REFUSED_POSTAL_CODE if random.random() < 0.06 else cls.postal_code,
            browses=random.random() < 0.2,
            clicks=2 if random.random() < 0.1 else 1,
            cancel_after=random.uniform(0, 0.4) if random.random() < 0.12 else None,
        )

    def may_end_as(self) -> set[str]:
        """An outage is no excuse: an order ships unless something about it says otherwise."""
        if self.cancelled:  # An order that was already cancelled for another reason gives the same answer.
            return self._refusals() | {"customer_request"}
        doomed = self.card == BAD_CARD or self.postal_code == REFUSED_POSTAL_CODE
        return self._refusals() | (set() if doomed else {"shipped"})

    def _refusals(self) -> set[str]:
        reasons = {
            "out_of_stock": not SCARCE.keys().isdisjoint(self.basket),
            "payment_declined": self.card == BAD_CARD,
            "undeliverable": self.postal_code == REFUSED_POSTAL_CODE,
        }
        return {reason for reason, applies in reasons.items() if applies}


class Customers:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.purchases: list[Purchase] = []
        self.replays = self.turned_away = 0
        self.surprises: Counter[str] = Counter()  # Answers that no outage explains.
        self.probing = False
        self.gone = threading.Event()
        self._env = env
        self._http = urllib3.PoolManager(maxsize=32, retries=False, timeout=10)

    def stock_the_shelves(self) -> None:
        for sku, on_hand in (PLENTIFUL | SCARCE).items():
            self._ask("PUT", f"/products/{sku}", (201,), {"name": sku, "price": str(PRICE), "on_hand": on_hand})

    def available(self, sku: str) -> int:
        return int(self._ask("GET", f"/products/{sku}", (200,)).json()["available"])

    def buy(self, purchase: Purchase) -> None:
        self.purchases.append(purchase)
        address = {"name": "Chaos", "line1": "1 Main St", "city": "Berlin", "country": "DE"}
        body = {
            "items": [{"sku": sku, "quantity": quantity} for sku, quantity in purchase.basket.items()],
            "payment_method": purchase.card,
            "shipping_address": address | {"postal_code": purchase.postal_code},
        }
        if purchase.browses:
            self.available(list(purchase.basket)[-1])
        key = str(uuid.uuid4())
        for _ in range(purchase.clicks):
            answer = self._ask("POST", "/orders", (201,), body, key)
            purchase.answers.append(answer.json())
            self.replays += "Idempotent-Replayed" in answer.headers
        if purchase.cancel_after is not None:
            time.sleep(purchase.cancel_after)
            path = f"/orders/{purchase.answers[0]['id']}/cancel"
            purchase.cancelled = self._ask("POST", path, (202, 409)).status == 202

    def _ask(
        self, method: str, path: str, final: tuple[int, ...], body: object = None, key: str = ""
    ) -> urllib3.BaseHTTPResponse:
        """Repeats the request until its status is among `final`."""
        token = self._env["STAFF_TOKEN" if method == "PUT" else "CUSTOMER_TOKEN"]
        headers = {"Authorization": f"Token {token}"} | ({"Idempotency-Key": key} if key else {})
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                answer = self._http.request(method, self._env["ORDERBOX_URL"] + path, json=body, headers=headers)
            except urllib3.exceptions.HTTPError as error:
                problem = str(error)
                self.turned_away += 1
            else:
                if answer.status in final:
                    return answer
                problem = f"{answer.status} {answer.data[:200]!r}"
                self.turned_away += answer.status == 503
                # A new product is unknown until it has reached the price list.
                if answer.status != 503 and not any(code in problem for code in ("key_in_use", "unknown_sku")):
                    self.surprises[f"{method} was answered with {problem}"] += 1
            if self.gone.wait(0.25) or time.monotonic() > deadline:
                raise StackError(f"{method} {path} kept failing: {problem}")
