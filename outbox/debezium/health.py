from dataclasses import dataclass

from outbox.conf import options
from outbox.debezium import connect, connector, slots
from outbox.errors import Unavailable

TIMEOUT = 1.5


@dataclass(frozen=True)
class Health:
    database: str
    connector_state: str
    retained_bytes: int
    problem: str  # Empty if all is well.


def check(using: str) -> Health | None:
    """How Debezium is doing for this database, or None if it has nothing to do with it."""
    slot = slots.find(using)
    retained = slot.retained_bytes if slot else 0
    if options().relay != "debezium":
        advice = "The relay polls, and a slot still keeps WAL. Run manage.py debezium remove."
        return Health(using, "UNUSED", retained, advice) if slot else None
    try:
        state, cause = connect.state(connector.name(using), timeout=TIMEOUT)
    except (Unavailable, connect.Rejected) as error:
        state, cause = "UNKNOWN", str(error)
    # Connect says RUNNING for as long as a task keeps retrying, so the slot has the first word.
    if state == "MISSING":
        problem = "There is no connector. Run manage.py debezium apply."
    elif slot is None or slot.lost:
        problem = f"The replication slot is {'lost' if slot else 'missing'}. Run manage.py debezium recover."
    elif state != "RUNNING":
        problem = f"The connector is {state}. {cause}".strip()
    elif not slots.is_published(using):  # Heartbeats would keep the slot moving, past events that nobody sent.
        problem = "The publication is missing or incomplete. Run manage.py debezium apply."
    else:
        problem = "" if slot.active else "Nothing is reading the replication slot."
    return Health(using, state, retained, problem)
