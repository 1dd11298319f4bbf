"""A larger map than the shop's own: commands, five services, an intended cycle and a handler that triggers itself."""

import pytest

from outbox.messages import events
from outbox.messages.flows import Step

EVENTS = {
    "orders": "OrderCreated OrderConfirmed OrderCancelled OrderCompleted",
    "inventory": "InventoryReserved InventoryRejected InventoryReleased InventoryShipped",
    "payments": "PaymentAuthorized PaymentFailed PaymentVoided PaymentCaptured CaptureFailed PaymentRefunded",
    "shipping": "ShipmentBooked BookingFailed ShipmentCancelled ShipmentDispatched",
    "fulfilment": "FulfilmentCompleted FulfilmentFailed",
}
COMMANDS = "BookShipment CapturePayment DispatchShipment CancelShipment RefundPayment"
HANDLERS = """
    inventory OrderCreated InventoryReserved InventoryRejected
    inventory OrderCancelled InventoryReleased
    inventory ShipmentDispatched InventoryShipped
    payments OrderCreated PaymentAuthorized PaymentFailed
    payments OrderCancelled PaymentVoided
    payments CapturePayment PaymentCaptured CaptureFailed
    payments RefundPayment PaymentRefunded RefundPayment
    orders InventoryReserved OrderConfirmed
    orders PaymentAuthorized OrderConfirmed
    orders InventoryRejected OrderCancelled
    orders PaymentFailed OrderCancelled
    orders FulfilmentFailed OrderCancelled
    orders FulfilmentCompleted OrderCompleted
    shipping BookShipment ShipmentBooked BookingFailed
    shipping DispatchShipment ShipmentDispatched
    shipping CancelShipment ShipmentCancelled
    fulfilment OrderConfirmed BookShipment
    fulfilment ShipmentBooked CapturePayment
    fulfilment BookingFailed BookShipment FulfilmentFailed
    fulfilment PaymentCaptured DispatchShipment RefundPayment
    fulfilment CaptureFailed CancelShipment
    fulfilment ShipmentCancelled FulfilmentFailed
    fulfilment ShipmentDispatched FulfilmentCompleted
    cache PaymentCaptured
"""


def steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(events, "registry", {})  # Keeps these classes from standing in for the shop's.
        kinds = {
            name: type(name, (events.Event,), {}, aggregate=owner, key="order_id", owner=owner)
            for owner, names in EVENTS.items()
            for name in names.split()
        }
        for name in COMMANDS.split():
            kinds[name] = type(name, (events.Command,), {}, aggregate="saga", key="order_id")
    found = [Step(name="POST /orders?a=<b>&c", module="orders", publishes=(kinds["OrderCreated"],))]
    for service, trigger, *published in map(str.split, HANDLERS.strip().splitlines()):
        publishes = tuple(kinds[name] for name in published)
        found.append(Step(name="handle", module=service, consumer=service, trigger=kinds[trigger], publishes=publishes))
    return found
