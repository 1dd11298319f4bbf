"""Runs as medians with their spread, and as Markdown."""

import os
import platform
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks import targets
from benchmarks.meter import Run

Results = dict[str, Any]

MEASURES = {
    "per_second": "a second",
    "cpu_us": "own CPU each, µs",
    "machine_cpu_us": "machine's CPU each, µs",
    "machine_cpu_ms": "machine's CPU each, ms",
    "cpu_ms": "CPU for each order, ms",
    "memory_mb": "peak memory, MB",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "confirmed_ms": "to confirmed, ms",
    "shipped_ms": "to shipped, ms",
    "ms": "since the message before, ms",
    "idle_percent": "idle, % of a core",
    "core_percent": "% of a core",
}


def summarise(runs: dict[str, list[Run]]) -> Results:
    figures = {
        contender: {measure: _spread([run[measure] for run in its]) for measure in its[0]}
        for contender, its in runs.items()
    }
    medians = {contender: {measure: it["median"] for measure, it in its.items()} for contender, its in figures.items()}
    return {
        "machine": {"cores": os.cpu_count(), "system": platform.system(), "python": platform.python_version()},
        "ratios": {name: round(value, 3) for name, value in targets.ratios(medians).items()},
        "limits": targets.limits(medians),
        "figures": figures,
    }


def markdown(results: Results) -> str:
    return f"{_table(['Measure', 'Target', 'Measured', 'Met'], _verdicts(results))}\n\n{tables(results['figures'])}"


def tables(contenders: dict[str, Any]) -> str:
    """One for each section, which is the first part of a contender's name."""
    sections: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, its in contenders.items():
        sections[name.partition("/")[0]][name] = its
    tables = []
    for section, figures in sections.items():
        measures = list(next(iter(figures.values())))
        rows = ([name.partition("/")[2], *(_cell(its[it]) for it in measures)] for name, its in figures.items())
        tables.append(_table([section.capitalize(), *(MEASURES[it] for it in measures)], rows))
    return "\n\n".join(tables)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _verdicts(results: Results) -> Iterator[list[str]]:
    for name, value in results["ratios"].items():
        ratio = targets.RATIOS[name]
        if ratio.at_least is None:
            yield [ratio.title, "none", f"{value:.2f}", ""]
        else:
            yield [
                ratio.title,
                f"at least {ratio.at_least}",
                f"{value:.2f}",
                "yes" if value >= ratio.at_least else "**no**",
            ]
    for name, value in results["limits"].items():
        limit = targets.LIMITS[name]
        yield [limit.title, f"under {limit.under}", number(value), "yes" if value < limit.under else "**no**"]


def _spread(values: list[float]) -> dict[str, Any]:
    values = [round(value, 2) for value in values]
    return {"median": statistics.median(values), "min": min(values), "max": max(values), "runs": values}


def _cell(figure: dict[str, float]) -> str:
    return f"{number(figure['median'])} ({number(figure['min'])} to {number(figure['max'])})"


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
