from outbox.conf import options
from outbox.debezium.witness import Witness
from outbox.relay.core import Relay


def relay_for(using: str) -> Relay | Witness:
    """What `run_relay` and the beat task drive."""
    return Witness(using) if options().relay == "debezium" else Relay(using)
