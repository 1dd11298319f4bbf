from dataclasses import dataclass

VIOLATION, IN_FLIGHT, WAITING = VERDICTS = "violation", "in_flight", "waiting"
DATABASES, KAFKA, GATEWAY = "databases", "kafka", "gateway"


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A promise, as queries of the evidence. Each gives a key, a time for the window, and what is the matter."""

    name: str
    needs: tuple[str, ...] = ()  # The servers without which it cannot be checked, beside the databases.
    never: tuple[str, ...] = ()  # What no work under way can explain.
    eventually: tuple[str, ...] = ()  # What is a violation once nothing is under way or held up for the key.
    in_flight: tuple[str, ...] = ()  # Work that goes on by itself.
    waiting: tuple[str, ...] = ()  # Work that is held up in plain sight, until an operator acts.
