from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from stack.chaos.schedule import Fault
from stack.chaos.shop import Order
from stack.chaos.verdict import KINDS, Finding

SHOWN = 3  # Findings of each kind.


class Strike(NamedTuple):
    fault: Fault
    victim: str
    recovery: float | None

    def __str__(self) -> str:
        return f"{self.fault}" + f" ({self.victim})" * (self.victim != self.fault.target)


def lines(
    orders: Mapping[str, Order], strikes: Sequence[Strike], findings: list[Finding], audit: Any, replays: int
) -> Iterator[str]:
    rows = {
        "orders": _tally(order.outcome for order in orders.values()),
        "faults": _tally(strike.fault.kind for strike in strikes),
        "duplicates absorbed": f"{audit['examined'].get('duplicates', 0):,} messages, {replays:,} requests",
        **{kind: f"{sum(found == kind for found, _ in findings):,}" for kind in KINDS},
    }
    for title, whole in (("slowest recovery", False), ("after a power cut", True)):
        if timed := [it for it in strikes if it.recovery and (it.fault.kind == "power-cut") == whole]:
            slowest = max(timed, key=lambda strike: strike.recovery or 0)
            rows[title] = f"{slowest.recovery:.1f} s" + f", after {slowest}" * (not whole)
    rows["slowest order"] = f"{max(order.seconds or 0 for order in orders.values()):.1f} s"
    rows["audit"] = f"{audit['result']}, {audit['violations']:,} violations"
    yield from (f"{title:21}{text}" for title, text in rows.items())
    for kind in KINDS:
        yield from [f"{kind.upper()} {text}" for found, text in findings if found == kind][:SHOWN]


def _tally(names: Iterable[str]) -> str:
    counts = Counter(names)
    return f"{counts.total():,} ({', '.join(f'{count:,} {name}' for name, count in counts.most_common())})"
