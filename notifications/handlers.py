from contracts.orders import OrderCancelled, OrderConfirmed, OrderShipped
from notifications import services, wording
from notifications.jobs import send_mails
from outbox import Consumer

consumer = Consumer("notifications", using="notifications")


@consumer.on(OrderConfirmed, enqueues=[send_mails])
def mail_confirmation(event: OrderConfirmed) -> None:
    services.notify(order_id=event.order_id, recipient=event.customer_email, letter=wording.confirmed(event))


@consumer.on(OrderShipped, enqueues=[send_mails])
def mail_shipment(event: OrderShipped) -> None:
    services.notify(order_id=event.order_id, recipient=event.customer_email, letter=wording.shipped(event))


@consumer.on(OrderCancelled, enqueues=[send_mails])
def mail_cancellation(event: OrderCancelled) -> None:
    services.notify(order_id=event.order_id, recipient=event.customer_email, letter=wording.cancelled(event))
