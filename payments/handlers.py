from contracts.orders import OrderCancelled, OrderCreated
from contracts.payments import PaymentAuthorized, PaymentEvent, PaymentFailed, PaymentRequested, PaymentVoided
from outbox import Consumer
from payments import services

consumer = Consumer("payments", using="payments")

# A consumer of its own, so that it can wait out a Redis outage without holding up any payment.
cache_consumer = Consumer("payments-cache", using="payments")


@consumer.on(OrderCreated, publishes=[PaymentRequested, PaymentAuthorized, PaymentFailed])
def authorize_payment(event: OrderCreated) -> None:
    services.authorize(
        order_id=event.order_id,
        customer_id=event.customer_id,
        amount=event.total,
        currency=event.currency,
        payment_method=event.payment_method,
    )


@consumer.on(OrderCancelled, publishes=[PaymentVoided])
def void_payment(event: OrderCancelled) -> None:
    services.void(order_id=event.order_id, customer_id=event.customer_id, amount=event.total, currency=event.currency)


@cache_consumer.on(PaymentRequested, PaymentAuthorized, PaymentFailed, PaymentVoided)
def repair_cache(event: PaymentEvent) -> None:
    services.repair_cache(event.order_id)
