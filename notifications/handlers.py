from contracts.customers import CustomerErased
from contracts.orders import OrderCancelled, OrderConfirmed, OrderShipped
from notifications import services, wording
from notifications.jobs import send_mails
from notifications.models import Kind, Mail
from outbox import Consumer, endings

consumer = Consumer("notifications", using="notifications")

LAST_MAILS = Mail.objects.exclude(kind=Kind.CONFIRMED)
endings.declare("order", ended=LAST_MAILS, key="order_id", at="created_at", using="notifications")


@consumer.on(OrderConfirmed, enqueues=[send_mails])
def mail_confirmation(event: OrderConfirmed) -> None:
    services.notify(order_id=event.order_id, recipient=event.customer_email, letter=wording.confirmed(event))


@consumer.on(OrderShipped, enqueues=[send_mails])
def mail_shipment(event: OrderShipped) -> None:
    services.notify(order_id=event.order_id, recipient=event.customer_email, letter=wording.shipped(event))


@consumer.on(OrderCancelled, enqueues=[send_mails])
def mail_cancellation(event: OrderCancelled) -> None:
    services.notify(order_id=event.order_id, recipient=event.customer_email, letter=wording.cancelled(event))


@consumer.on(CustomerErased)
def erase_customer(event: CustomerErased) -> None:
    services.erase(event.orders)
