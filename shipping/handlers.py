from contracts.shipping import CancelShipment, CreateShipment, ShipmentCancelled, ShipmentCreated, ShipmentRefused
from outbox import Consumer
from shipping import services
from shipping.jobs import book

consumer = Consumer("shipping", using="shipping")

OUTCOMES = [ShipmentCreated, ShipmentRefused, ShipmentCancelled]


@consumer.on(CreateShipment, publishes=OUTCOMES, enqueues=[book])
def create_shipment(command: CreateShipment) -> None:
    services.create(order_id=command.order_id, address=command.address)


@consumer.on(CancelShipment, publishes=OUTCOMES)
def cancel_shipment(command: CancelShipment) -> None:
    services.cancel(order_id=command.order_id)
