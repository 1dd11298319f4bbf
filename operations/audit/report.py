"""An audit's result, line by line, so that a million offenders take no more memory than one."""

import json
from collections.abc import Iterator
from typing import Any

from operations.audit.auditor import RULES, Audit
from operations.audit.rule import IN_FLIGHT, VERDICTS, VIOLATION, WAITING

SHOWN = 20  # Of what is only in flight or waiting. JSON names them all.
_PLURALS = {VIOLATION: "violations", IN_FLIGHT: "in_flight", WAITING: "waiting"}


def summary(audit: Audit) -> dict[str, Any]:
    rows = audit.evidence.sql.execute("SELECT rule, verdict, count(*) FROM verdicts GROUP BY 1, 2")
    counts = {(rule, verdict): count for rule, verdict, count in rows}
    rules = {
        rule.name: {"checked": audit.checked(rule)} | {_PLURALS[v]: counts.get((rule.name, v), 0) for v in VERDICTS}
        for rule in RULES
    }
    totals = {name: sum(rule[name] for rule in rules.values()) for name in _PLURALS.values()}
    return {
        "result": "violated" if totals["violations"] else "incomplete" if audit.outages else "clean",
        **totals,
        "unreachable": audit.outages,
        "examined": audit.examined,
        "rules": rules,
    }


def as_json(audit: Audit) -> Iterator[str]:
    yield json.dumps(summary(audit)).removesuffix("}") + ', "offenders": ['
    separator = ""
    for verdict in VERDICTS:
        for rule, key, detail in findings(audit, verdict):
            yield separator + json.dumps({"verdict": verdict, "rule": rule, "id": key, "detail": detail})
            separator = ","
    yield "]}"


def as_text(audit: Audit) -> Iterator[str]:
    found = summary(audit)
    for verdict in VERDICTS:
        for rule, key, detail in findings(audit, verdict, limit=-1 if verdict == VIOLATION else SHOWN):
            line = f"{verdict.replace('_', ' ').upper()} {rule} {key}: {detail}"
            yield line if line.isprintable() else repr(line)  # A record's key must not steer the terminal.
        if verdict != VIOLATION and (more := found[verdict] - SHOWN) > 0:
            yield f"... and {more:,} more, which --json lists"
    for name, rule in found["rules"].items():
        counts = [f"{rule[kind]:,} {kind.replace('_', ' ')}" for kind in _PLURALS.values() if rule[kind]]
        yield f"{name:36}{', '.join(counts + ['NOT CHECKED'] * (not rule['checked'])) or 'ok'}"
    examined = ", ".join(f"{count:,} {name}" for name, count in found["examined"].items())
    yield f"{found['result'].capitalize()}. Examined {examined or 'nothing'}."


def findings(audit: Audit, verdict: str, limit: int = -1) -> Iterator[tuple[str, str, str]]:
    query = "SELECT rule, key, detail FROM verdicts WHERE verdict = ? ORDER BY rule, key LIMIT ?"
    return audit.evidence.sql.execute(query, (verdict, limit))
