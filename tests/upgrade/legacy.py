"""The release at work: it leaves something behind in every state that an upgrade can meet."""

from dataclasses import dataclass, field

from stack.processes import APPLICATION
from tests.support.shop import Shop
from tests.upgrade.inspection import columns, metrics, parked, sign_in, until
from tests.upgrade.trees import roots

SETTINGS = {"ORDER_DEADLINE_SECONDS": "3600", "OUTBOX_MAX_ATTEMPTS": "3", "OUTBOX_FIRST_RETRY_DELAY": "0.2"}
ADDRESS = {"name": "Zoë Ng", "line1": "1 High Street", "city": "Leeds", "postal_code": "LS1 1AA", "country": "GB"}
ON_HAND = 10_000

# How each order is to end, by the state in which the release leaves it.
ENDINGS = {
    "shipped": "shipped",
    "declined": "payment_declined",
    "refunded": "undeliverable",
    "dead letter": "shipped",
    "gap": "customer_request",
    "unread": "shipped",
    "owed call": "shipped",
    "unsent": "shipped",
}
# These have nothing to do with the unfinished orders, so they can go on running.
LEFT_RUNNING = ("web", "consumer-inventory-cache")

_LOSE_EVENTS = """
    CREATE FUNCTION lose() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN NEW.status = 'PROCESSED'; NEW.sent_at = now(); RETURN NEW; END $$;
    CREATE TRIGGER lose BEFORE INSERT ON outbox_event
        FOR EACH ROW WHEN (NEW.event_type = 'OrderCreated') EXECUTE FUNCTION lose()
"""


@dataclass
class Legacy:
    shop: Shop
    sku: str = ""
    token: str = ""
    cookies: dict = field(default_factory=dict)
    columns: dict = field(default_factory=dict)
    metrics: dict = field(default_factory=dict)
    orders: dict = field(default_factory=dict)
    requests: dict = field(default_factory=dict)  # Each idempotency key's body and first answer.

    def order(self, state, card="pm_card_visa", address=ADDRESS):
        body = {"items": [{"sku": self.sku, "quantity": 1}], "payment_method": card, "shipping_address": address}
        answer = self.shop.customer.post("/orders", json=body, headers={"Idempotency-Key": state})
        self.requests[state] = body, answer.raise_for_status().json()
        self.orders[state] = answer.json()["id"]
        return self.orders[state]


def make(release, stack):
    stack.home.write_env(SETTINGS)
    release.dev(stack, "up", "--broker", "kafka")
    names = [name for name in (it.name for it in APPLICATION) if (stack.home.run / f"{name}.json").exists()]
    assert roots(stack, names) == {name: {release.root} for name in names}

    legacy = Legacy(Shop(stack))
    legacy.sku, legacy.cookies = legacy.shop.new_product(ON_HAND), sign_in(stack.env)
    legacy.token = release.manage(stack, "add_customer", "ada", "ada@example.com").strip()
    _finish_orders(legacy)
    _leave_a_dead_letter(legacy)
    _leave_a_gap(legacy)
    _leave_unread_records_and_a_mail(legacy, release)
    _leave_a_gateway_call(legacy, release)
    release.dev(stack, "stop", *(name for name in names if name not in LEFT_RUNNING))
    legacy.order("unsent")
    legacy.columns, legacy.metrics = columns(legacy.shop), metrics(legacy.shop)
    return legacy


def _finish_orders(legacy):
    legacy.order("shipped")
    legacy.order("declined", card="pm_card_chargeDeclined")
    legacy.order("refunded", address=ADDRESS | {"postal_code": "00000"})
    until(lambda: all(map(legacy.shop.outcome, legacy.orders.values())))
    settled = "SELECT count(*) FROM inventory_reservation WHERE order_id = ANY(%s::uuid[]) AND status <> 'reserved'"
    until(lambda: legacy.shop.sql("inventory", settled, list(legacy.orders.values())) == [(3,)])


def _leave_a_dead_letter(legacy):
    shop = legacy.shop
    shop.sql("inventory", "ALTER TABLE inventory_reservation ADD CONSTRAINT stocktaking CHECK (false) NOT VALID")
    order = legacy.order("dead letter")
    until(lambda: (order, "OrderCreated", "dead") in parked(shop, "inventory"))
    shop.sql("inventory", "ALTER TABLE inventory_reservation DROP CONSTRAINT stocktaking")


def _leave_a_gap(legacy):
    """The order's first event counts as sent and is not in Kafka, as if a broker had lost it."""
    shop = legacy.shop
    shop.sql("orders", _LOSE_EVENTS)
    order = legacy.order("gap")
    shop.sql("orders", "DROP FUNCTION lose CASCADE")
    shop.customer.post(f"/orders/{order}/cancel").raise_for_status()
    waiting = order, "OrderCancelled", "waiting"
    until(lambda: all(waiting in parked(shop, it) for it in ("payments", "inventory", "notifications")))


def _leave_unread_records_and_a_mail(legacy, release):
    shop = legacy.shop
    release.dev(shop.stack, "stop", "consumer-shipping", "mail")
    order = legacy.order("unread")
    sent = "SELECT 1 FROM outbox_event WHERE (aggregate_id, event_type, status) = (%s, 'CreateShipment', 'PROCESSED')"
    until(lambda: shop.sql("orders", sent, order))
    until(
        lambda: shop.sql(
            "notifications", "SELECT 1 FROM notifications_mail WHERE order_id = %s AND failures > 0", order
        )
    )


def _leave_a_gateway_call(legacy, release):
    shop = legacy.shop
    until(lambda: not shop.sql("payments", "SELECT 1 FROM payments_payment WHERE due_at IS NOT NULL"))
    release.dev(shop.stack, "stop", "gateway")
    order = legacy.order("owed call")
    until(lambda: shop.sql("payments", "SELECT 1 FROM payments_payment WHERE order_id = %s AND failures > 0", order))
