import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from stack.chaos.shop import Order
from stack.chaos.verdict import KINDS, Finding, Strike
from stack.home import Home
from stack.progress import console

SHOWN = 3  # Findings of each of the audit's rules, and of each kind of the others.


def lines(
    orders: Mapping[str, Order], strikes: Sequence[Strike], findings: list[Finding], audit: Any, replays: int
) -> Iterator[str]:
    rows = {
        "orders": tally(order.outcome for order in orders.values()),
        "deliveries": f"{audit['examined'].get('deliveries', 0):,}",
        "faults": tally(strike.fault.kind for strike in strikes),
        "duplicates absorbed": f"{audit['examined'].get('duplicates', 0):,} messages, {replays:,} requests",
        **{kind: f"{sum(found == kind for found, _ in findings):,}" for kind in KINDS},
    }
    rows |= slowest(strikes)
    rows["slowest order"] = f"{max(order.seconds or 0 for order in orders.values()):.1f} s"
    rows["audit"] = f"{audit['result']}, {audit['violations']:,} violations"
    yield from (f"{title:21}{text}" for title, text in rows.items())
    shown: Counter[str] = Counter()
    for kind, text in findings:
        shown[rule := text.split(": ")[1] if text.startswith("audit: ") else kind] += 1
        if shown[rule] <= SHOWN:
            yield f"{kind.upper()} {text}"


def keep_logs(home: Home) -> None:
    if home.logs.exists():
        kept = shutil.copytree(home.logs, tempfile.mkdtemp(prefix="chaos-logs-"), dirs_exist_ok=True)
        console.print(f"The logs are in {kept}")


def tally(names: Iterable[str]) -> str:
    counts = Counter(names)
    return f"{counts.total():,} ({', '.join(f'{count:,} {name}' for name, count in counts.most_common())})"


def slowest(strikes: Sequence[Strike]) -> dict[str, str]:
    rows = {}
    for title, whole in (("slowest recovery", False), ("after a power cut", True)):
        if timed := [it for it in strikes if it.recovery and (it.fault.kind == "power-cut") == whole]:
            worst = max(timed, key=lambda strike: strike.recovery or 0)
            rows[title] = f"{worst.recovery:.1f} s" + f", after {worst}" * (not whole)
    return rows
