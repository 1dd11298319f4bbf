from contracts.orders import OrderCancelled, OrderConfirmed, OrderShipped
from notifications import services, wording
from outbox import Consumer

consumer = Consumer("notifications", using="notifications")


@consumer.on(OrderConfirmed)
def mail_confirmation(event: OrderConfirmed) -> None:
    services.notify(order_id=event.order_id, recipient=event.customer_email, letter=wording.confirmed(event))


@consumer.on(OrderShipped)
def mail_shipment(event: OrderShipped) -> None:
    services.notify(order_id=event.order_id, recipient=event.customer_email, letter=wording.shipped(event))


@consumer.on(OrderCancelled)
def mail_cancellation(event: OrderCancelled) -> None:
    services.notify(order_id=event.order_id, recipient=event.customer_email, letter=wording.cancelled(event))
