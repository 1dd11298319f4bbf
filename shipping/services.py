"""What orders ask of shipping. Nothing here calls the carrier."""

from dataclasses import asdict
from datetime import timedelta
from uuid import UUID

from contracts.orders import Address
from contracts.shipping import ShipmentCancelled, ShipmentCreated, ShipmentEvent, ShipmentRefused
from intents.worker import Worker
from outbox import current_cause, publish
from shipping import carrier
from shipping.models import Shipment, Status

worker = Worker(
    Shipment,
    using="shipping",
    task="shipping.tasks.book",
    timeout=lambda: carrier.TIMEOUT,
    about="order_id",
    share=1 / 6,
)


def create(*, order_id: UUID, address: Address | None) -> None:
    """Record that a parcel is to be booked. An order that already has a shipment, even a cancelled one, keeps it."""
    if shipment := _locked(order_id):
        _announce(shipment)
        return
    shipment = Shipment(order_id=order_id, cause=current_cause())
    if address:
        shipment.address = asdict(address)
        worker.schedule(shipment)
    else:
        conclude(shipment, Status.CREATED)
    shipment.save(force_insert=True)


def cancel(*, order_id: UUID) -> None:
    """Cancel if the carrier was never asked. Otherwise the answer is the carrier's, now or when it comes."""
    # A cancelled row for an unknown order stops a late CreateShipment from sending a parcel after the refund.
    shipment = _locked(order_id) or Shipment(order_id=order_id)
    if shipment.status == Status.PENDING and not shipment.carrier_asked:
        conclude(shipment, Status.CANCELLED)
        shipment.save()
    else:
        _announce(shipment)


def conclude(shipment: Shipment, status: Status) -> None:
    """Give the shipment its outcome, with its event. The caller holds the row's lock, and saves it."""
    shipment.status = status
    worker.finish(shipment)
    _announce(shipment)


def unattended_for() -> timedelta:
    """How long the oldest due shipment has waited for a worker."""
    return worker.unattended_for()


def _locked(order_id: UUID) -> Shipment | None:
    return Shipment.objects.select_for_update().filter(pk=order_id).first()


def _announce(shipment: Shipment) -> None:
    """Publish the outcome, if there is one yet."""
    event: ShipmentEvent
    match shipment.status:
        case Status.CREATED:
            event = ShipmentCreated(order_id=shipment.order_id, tracking_number=shipment.tracking_number)
        case Status.REFUSED:
            event = ShipmentRefused(order_id=shipment.order_id, reason=shipment.refusal_reason)
        case Status.CANCELLED:
            event = ShipmentCancelled(order_id=shipment.order_id)
        case _:
            return
    publish(event, using="shipping")
