from outbox.conf import options
from outbox.debezium.tracker import DeliveryTracker
from outbox.relay.core import Relay


def relay_for(using: str) -> Relay | DeliveryTracker:
    """What `run_relay` and the beat task drive."""
    return DeliveryTracker(using) if options().relay == "debezium" else Relay(using)
