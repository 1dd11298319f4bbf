from contracts.inventory import InventoryRejected, InventoryReserved, ProductChanged
from contracts.orders import OrderCancelled, OrderConfirmed
from contracts.payments import PaymentAuthorized, PaymentFailed
from orders import checkout, pricing, services  # noqa: F401 - Importing checkout puts it on the flow map.
from orders.models import CancelReason
from outbox import Consumer

consumer = Consumer("orders", using="orders")


@consumer.on(ProductChanged)
def update_price_list(event: ProductChanged) -> None:
    pricing.set_price(event.sku, event.name, event.price)


@consumer.on(InventoryReserved, publishes=[OrderConfirmed])
def record_reservation(event: InventoryReserved) -> None:
    services.record_reservation(event.order_id)


@consumer.on(InventoryRejected, publishes=[OrderCancelled])
def cancel_for_lack_of_stock(event: InventoryRejected) -> None:
    services.record_refusal(event.order_id, CancelReason.OUT_OF_STOCK)


@consumer.on(PaymentAuthorized, publishes=[OrderConfirmed])
def record_authorization(event: PaymentAuthorized) -> None:
    services.record_authorization(event.order_id, event.amount)


@consumer.on(PaymentFailed, publishes=[OrderCancelled])
def cancel_for_lack_of_payment(event: PaymentFailed) -> None:
    services.record_refusal(event.order_id, CancelReason.PAYMENT_DECLINED)
