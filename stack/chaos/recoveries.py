"""What both suites do with a recovery: print it, and time one through each half of the twins."""

from collections.abc import Callable

from stack.chaos.faults import Vandal
from stack.chaos.verdict import Strike
from stack.progress import console, step


def announce(strike: Strike) -> None:
    seconds = strike.recovery
    outcome = "work did not resume" if seconds is None else f"work resumed in {seconds:.1f} s"
    victim = f"{strike.victim}, " * (strike.victim != strike.fault.target)
    console.print(victim + outcome, style="green" if seconds else "red")


def stuck_halves(vandal: Vandal, doing: str, recovery: Callable[[], float | None]) -> list[str]:
    """A process that never recovered shows only when its twin cannot cover for it."""
    stuck = []
    for twins, others in ((False, "twins"), (True, "first processes")):
        with step(f"{doing} through the {others} alone"), vandal.without(twins=twins):
            if recovery() is None:
                stuck.append(others)
    return stuck
