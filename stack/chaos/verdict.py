"""Sorts what went wrong, by the audit and by what the customers were told, into the kinds that the report counts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from stack.chaos.customers import PLENTIFUL, PRICE, SCARCE, Customers, Purchase
from stack.chaos.schedule import Fault
from stack.chaos.shop import Order

KINDS = LOST, DOUBLED, CHARGED_TWICE, OVERSOLD, STUCK, SLOW, OTHER = (
    "lost",
    "doubled",
    "charged twice",
    "oversold",
    "stuck",
    "slow to resume",
    "otherwise wrong",
)
KIND_OF_RULE = {
    "committed_events_are_in_kafka": LOST,
    "sequences_have_no_gaps": LOST,
    "consumers_apply_every_event": LOST,
    "consumers_apply_nothing_twice": DOUBLED,
    "deliveries_take_effect": LOST,
    "no_delivery_counts_twice": DOUBLED,
    "no_order_is_charged_twice": CHARGED_TWICE,
    "stock_adds_up": OVERSOLD,
}
NEEDED_FOR_ORDERING = ("web", "postgres", "everything")

Finding = tuple[str, str]  # Its kind, and what is the matter.


class Strike(NamedTuple):
    fault: Fault
    victim: str
    recovery: float | None  # In seconds, unless work did not resume.
    turned_away: int  # Requests that got a 503 or no answer while the fault lasted.

    def __str__(self) -> str:
        return f"{self.fault}" + f" ({self.victim})" * (self.victim != self.fault.target)


def of_strikes(strikes: Iterable[Strike], resume_within: float) -> Iterator[Finding]:
    for strike in strikes:
        if strike.recovery is None:
            yield STUCK, f"work did not resume after {strike}"
        elif strike.recovery > resume_within and strike.fault.kind != "power-cut":
            yield SLOW, f"work took {strike.recovery:.1f} s to resume after {strike}"
        if strike.turned_away and strike.victim not in NEEDED_FOR_ORDERING and strike.fault.kind != "restore":
            yield OTHER, f"{strike.turned_away} requests were turned away during {strike}"


def of_audit(audit: Mapping[str, Any]) -> Iterator[Finding]:
    """The stack has been healed and given time, so whatever still waits is stuck."""
    for offender in audit["offenders"]:
        kind = KIND_OF_RULE.get(offender["rule"], OTHER) if offender["verdict"] == "violation" else STUCK
        yield kind, f"audit: {offender['rule']}: {offender['id']}: {offender['detail']}"
    for outage in audit["unreachable"].values():
        yield OTHER, f"audit: {outage}"


def of_orders(customers: Customers, orders: Mapping[str, Order]) -> Iterator[Finding]:
    for purchase in customers.purchases:
        told = purchase.answers[0]
        order, total = orders.get(told["id"]), PRICE * sum(purchase.basket.values())
        if any(answer != told for answer in purchase.answers):
            yield DOUBLED, f"one idempotency key got different answers: {purchase.answers}"
        if order is None:
            yield LOST, f"order {told['id']} was accepted, and does not exist"
        elif order.seconds is None:
            yield STUCK, f"order {told['id']} is still {order.outcome}"
        elif order.outcome not in (allowed := purchase.may_end_as()):
            yield OTHER, f"order {told['id']} ended as {order.outcome}, not as {' or '.join(sorted(allowed))}"
        elif not total == order.total == Decimal(told["total"]):
            yield OTHER, f"order {told['id']} is worth {total}, costs {order.total}, and was quoted at {told['total']}"
    # Every request was repeated until it was answered, so an order that nobody knows of is a second one.
    for id in orders.keys() - {answer["id"] for purchase in customers.purchases for answer in purchase.answers}:
        yield DOUBLED, f"order {id} exists, and no customer was told of it"
    for surprise, count in customers.surprises.items():
        yield OTHER, f"{surprise}, {count} times"


def of_stock(
    purchases: list[Purchase],
    orders: Mapping[str, Order],
    on_hand: Mapping[str, int],
    shown: Mapping[str, int],
    delivered: Mapping[str, int],
) -> Iterator[Finding]:
    """`shown` is what the API, and so the cache, says is available."""
    shipped: Counter[str] = Counter()
    for purchase in purchases:
        if (order := orders.get(purchase.answers[0]["id"])) and order.outcome == "shipped":
            shipped.update(purchase.basket)
    for sku, at_first in (PLENTIFUL | SCARCE).items():
        stocked = at_first + delivered.get(sku, 0)
        if not on_hand[sku] == shown[sku] == stocked - shipped[sku]:
            counts = f"{stocked} stocked, {shipped[sku]} shipped, {on_hand[sku]} on hand, {shown[sku]} shown"
            yield OVERSOLD if shipped[sku] > stocked else OTHER, f"{sku}: {counts}"
