"""Which faults strike, in which order and for how long. The seed decides all three."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random

from config.services import SERVICES
from stack.chaos.layout import BEHIND_PROXIES
from stack.chaos.points import POINTS

# In seconds. The longer ones outlast a consumer's session (6 s) and PostgreSQL's patience with a frozen client (15 s).
OUTAGES = (0, 1, 4)
SPELLS = (2, 8, 17)


@dataclass(frozen=True)
class Fault:
    kind: str
    target: str
    seconds: int

    def __str__(self) -> str:
        return f"{self.kind}:{self.target}"


def names(*, relay: str, brokers: int) -> list[str]:
    """Every fault that such a stack can suffer."""
    points = [point for point in POINTS if relay == "polling" or point != "after-send"]
    targets: dict[str, Sequence[str]] = {
        "kill": ("web", "relay", "beat", "worker", "consumer"),
        "kill-at": points,
        "freeze": ("web", "relay", "worker", "consumer"),
        "freeze-at": [point for point in points if point in ("after-send", "after-handler", "after-gateway-confirm")],
        "crash": (
            *("postgres", "kafka" if brokers == 1 else "kafka-leader", "redis", "gateway", "registry"),
            *(["connect"] if relay == "debezium" else []),
        ),
        "empty": ("redis",),
        "cut": BEHIND_PROXIES,
        "silence": ("postgres", "kafka", "redis"),
        "republish": ("recent",),
        "gateway": ("slow", "lost-replies", "errors"),
        "restore": SERVICES,
        "power-cut": ("everything",),
    }
    return [f"{kind}:{target}" for kind, some in targets.items() for target in some]


def draw(seed: int, deck: Sequence[str], count: int, spells: Sequence[int] = SPELLS) -> list[Fault]:
    """Deals from a shuffled deck, so that no fault comes twice before each has come once."""
    random = Random(seed)

    def deal() -> Iterator[Fault]:
        while True:
            for name in random.sample(deck, len(deck)):
                kind, target = name.split(":")
                lasting = (
                    kind.startswith("freeze")
                    or kind in ("cut", "silence", "gateway", "restore")
                    or target == "kafka-leader"
                )
                yield Fault(kind, target, random.choice(spells if lasting else OUTAGES))

    return list(islice(deal(), count))
