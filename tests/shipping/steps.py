from dataclasses import replace
from uuid import uuid4

from contracts.orders import Address
from contracts.shipping import CancelShipment, CreateShipment
from outbox.testing import deliver, published
from shipping import carrier
from shipping.handlers import consumer
from shipping.jobs import book
from tests.support import jobs

ADDRESS = Address(name="<b>Zoë</b>", line1="1 Quay Street", city="Galway", postal_code="H91", country="IE")


def create(order_id=None, address=ADDRESS, **fields):
    order_id = order_id or uuid4()
    deliver(consumer, CreateShipment(order_id=order_id, address=address and replace(address, **fields)))
    return order_id


def cancel(order_id):
    deliver(consumer, CancelShipment(order_id=order_id))


def book_next():
    return jobs.run_next(book, carrier.TryAgain)


def answers(order_id):
    return [event for event in published(using="shipping") if event.order_id == order_id]


def names(order_id):
    return [type(event).__name__ for event in answers(order_id)]
