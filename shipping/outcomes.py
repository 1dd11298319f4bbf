from contracts.shipping import ShipmentCancelled, ShipmentCreated, ShipmentEvent, ShipmentRefused
from outbox import publish
from shipping.models import Shipment, Status


def conclude(shipment: Shipment, status: Status) -> None:
    """Give the shipment its outcome, with its event."""
    shipment.status = status
    shipment.save()
    announce(shipment)


def announce(shipment: Shipment) -> None:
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
