"""One attempt at a shipment: note that the carrier is being asked, ask, and record the answer."""

from typing import Any, cast

from contracts.orders import Address
from shipping import carrier
from shipping.models import Shipment, Status
from shipping.services import conclude, worker


def attempt(claimed: Shipment) -> None:
    # Committed before the call, or a cancellation after a crash or a lost reply would refund a parcel that leaves.
    with worker.fenced(claimed) as shipment:
        shipment.carrier_asked = True
    address = Address(**cast(dict[str, Any], claimed.address))
    try:
        with worker.calling("carrier book"):
            tracking_number = carrier.book(reference=str(claimed.order_id), address=address)
    except carrier.Refused as refusal:
        with worker.fenced(claimed) as shipment:
            shipment.refusal_reason = str(refusal)
            conclude(shipment, Status.REFUSED)
    except carrier.TryAgain as error:
        with worker.fenced(claimed) as shipment:
            worker.postpone(shipment, error)
    else:
        with worker.fenced(claimed) as shipment:
            shipment.tracking_number = tracking_number
            conclude(shipment, Status.CREATED)
