"""The lab's table, and an account of each row from what was observed."""

import textwrap

from stack.lab.trial import ORDERBOX, Result
from stack.lab.work import KILL_AFTER, MESSAGES, POLL_SIZE, WORK_SECONDS

WIDTH = 100
PUBLISHED = {"auto-commit": 6150, "commit-after": 5050, "commit-before": 4950}
ROW = "{:<15}{:>9}{:>10}{:>7}{:>13}"
INTRODUCTION = f"""\
Four consumers read {MESSAGES:,} messages from one partition, in polls of {POLL_SIZE}. Each message takes \
{WORK_SECONDS * 1000:g} ms and writes a row.
Each consumer gets SIGKILL after message {KILL_AFTER:,}, and a second one takes over.
This needs Apache Kafka and PostgreSQL. The lab starts its own, and deletes them afterwards.
"""


def render(results: list[Result]) -> str:
    rows = [ROW.format("Consumer", "Effects", "Repeated", "Lost", "Java client")]
    for result in results:
        published = f"{PUBLISHED[result.consumer]:,}" if result.consumer in PUBLISHED else "-"
        counts = (f"{count:,}" for count in (result.effects, result.repeated, result.lost))
        rows.append(ROW.format(result.consumer, *counts, published))
    note = "The last column is the effects in a published run with the Java client. The rest is this run."
    accounts = (textwrap.fill(explain(result), WIDTH, subsequent_indent="  ") for result in results)
    return "\n\n".join(["\n".join(rows), note, *accounts])


def explain(result: Result) -> str:
    sentences = [f"{result.consumer}: {_at_the_kill(result)}", _afterwards(result), *_beside_java(result)]
    return " ".join(sentences)


def _at_the_kill(result: Result) -> str:
    holder = "the same database" if result.consumer == ORDERBOX else "Kafka"
    offset = f"offset {result.saved:,}" if result.saved else "no progress"
    account = f"The kill left {result.survived:,} effects in PostgreSQL, and {offset} in {holder}."
    if result.consumer == "auto-commit":
        fired = "an auto-commit had fired" if result.saved else "no auto-commit had saved anything"
        account += f" After {result.seconds:.1f} s of handling, {fired}."
    if rolled_back := KILL_AFTER - result.survived:
        account += f" The work on {rolled_back:,} more messages was rolled back."
    return account


def _afterwards(result: Result) -> str:
    faults = [
        *([f"{result.repeated:,} took effect twice"] if result.repeated else []),
        *([f"{result.lost:,} never took effect"] if result.lost else []),
    ]
    outcome = " and ".join(faults) or "every message took effect once"
    return f"The second consumer began at message {result.resumed_at:,}, and {outcome}."


def _beside_java(result: Result) -> list[str]:
    if (published := PUBLISHED.get(result.consumer)) is None:
        return []
    if not (difference := result.effects - published):
        return ["The Java run counted the same."]
    count = f"That is {abs(difference):,} {'more' if difference > 0 else 'fewer'} effects than the Java run"
    implied = KILL_AFTER + MESSAGES - published  # Effects are those before the kill, plus all from the offset on.
    if difference != implied - result.saved:
        return [f"{count}, which the saved offset does not account for."]
    return [f"{count}, whose count means that it resumed from offset {implied:,} and not {result.saved:,}."]
