from contracts.customers import CustomerErased
from contracts.shipping import CancelShipment, CreateShipment, ShipmentCancelled, ShipmentCreated, ShipmentRefused
from outbox import Consumer, current_record, endings
from shipping import services
from shipping.jobs import book
from shipping.models import Shipment, Status

consumer = Consumer("shipping", using="shipping")

CONCLUDED = Shipment.objects.exclude(status=Status.PENDING)
endings.declare("shipment", "shipment_command", ended=CONCLUDED, at="created_at", using="shipping")

OUTCOMES = [ShipmentCreated, ShipmentRefused, ShipmentCancelled]


@consumer.on(CreateShipment, publishes=OUTCOMES, enqueues=[book])
def create_shipment(command: CreateShipment) -> None:
    services.create(order_id=command.order_id, address=command.address, asked_at=current_record().timestamp)


@consumer.on(CancelShipment, publishes=OUTCOMES)
def cancel_shipment(command: CancelShipment) -> None:
    services.cancel(order_id=command.order_id)


@consumer.on(CustomerErased)
def erase_customer(event: CustomerErased) -> None:
    services.erase(event.order_ids)
