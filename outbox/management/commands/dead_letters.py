from collections import Counter
from typing import Any
from uuid import UUID

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db.models import Q, QuerySet

from outbox.inbox import consumers
from outbox.management.arguments import add_aggregate_type_option, add_database_option
from outbox.management.reports import columns, in_each_database, refuse_ambiguous
from outbox.models import Job, Jobs, OutboxEvent, ParkedMessage
from outbox.repair import job_repairs, repairs

FILTERS = ("consumer", "job", "error", "id", "aggregate_type")


class Command(BaseCommand):
    help = "List, retry or discard dead letters and dead jobs, or the events that the broker has refused."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("action", choices=["list", "retry", "discard"])
        add_database_option(parser)
        side = parser.add_mutually_exclusive_group()
        side.add_argument("--consumer", choices=sorted(consumers.registry))
        side.add_argument("--job", type=str.strip, metavar="NAME", help="Such as charge, or billing.jobs.charge.")
        side.add_argument("--refused", action="store_true", help="Take refused outbox events instead.")
        parser.add_argument("--error", type=str.strip, help="Any part of the error, or of its group's name in admin.")
        parser.add_argument(
            "--id", action="append", type=str.strip, help="An event's, aggregate's or job's id, or a key. Repeatable."
        )
        add_aggregate_type_option(parser)
        parser.add_argument("--all", action="store_true", help="Allow discarding with no filter.")

    def handle(self, *, action: str, **chosen: Any) -> None:
        # An unset shell variable must not widen the selection.
        if "" in (chosen["error"], chosen["job"], chosen["aggregate_type"], *(chosen["id"] or ())):
            raise CommandError("--error, --job, --id and --aggregate-type cannot be empty.")
        if action == "discard" and not (chosen["all"] or any(chosen[name] for name in FILTERS)):
            raise CommandError(
                "Discarding is final. Choose with --consumer, --job, --error, --id or --aggregate-type, or say --all."
            )
        counts: Counter[str] = Counter()
        usual = "refused event" if chosen["refused"] else "dead job" if chosen["job"] else "dead letter"

        def select(using: str) -> QuerySet[Any]:
            rows = _refused(using, chosen) if chosen["refused"] else _dead(using, chosen)
            return rows.filter(aggregate_type=kind) if (kind := chosen["aggregate_type"]) else rows

        def act(using: str) -> None:
            selections = {} if chosen["job"] else {usual: select(using)}
            if not (chosen["refused"] or chosen["consumer"] or chosen["aggregate_type"]):
                selections["dead job"] = _dead_jobs(using, chosen, by_key=action != "discard" or chosen["job"])
            for noun, rows in selections.items():
                counts[noun] += self._list(rows) if action == "list" else _repair(action, rows)

        if action == "discard" and not chosen["job"]:
            refuse_ambiguous(chosen["id"], chosen["database"], select)
        try:
            in_each_database(chosen["database"], act)
        finally:
            done = {"list": "Found", "retry": "Retried", "discard": "Discarded"}[action]
            nouns = dict.fromkeys([usual, *+counts])
            self.stdout.write(f"{done} {' and '.join(f'{counts[it]} {it}' + 's' * (counts[it] != 1) for it in nouns)}.")

    def _list(self, rows: QuerySet[Any]) -> int:
        count = 0
        for row in rows.order_by("pk").iterator():
            about: tuple[object, ...]
            if isinstance(row, Job):
                about = "-", row.id, row.name, "job", row.key, row.failures
            else:
                who, event_id = (row.consumer, row.event_id) if isinstance(row, ParkedMessage) else ("-", row.id)
                about = who, event_id, row.event_type, row.aggregate_type, row.aggregate_id, row.attempts
            self.stdout.write(columns(rows.db, *about, row.error.split("\n")[0]))
            count += 1
        return count


def _dead(using: str, chosen: dict[str, Any]) -> QuerySet[ParkedMessage]:
    rows = ParkedMessage.objects.using(using).filter(state=ParkedMessage.State.DEAD).defer("value", "traceback")
    if chosen["consumer"]:
        rows = rows.filter(consumer=chosen["consumer"])
    if text := chosen["error"]:
        rows = rows.filter(Q(error__icontains=text) | Q(error_kind__icontains=text))
    if ids := chosen["id"]:
        rows = rows.filter(Q(event_id__in=ids) | Q(aggregate_id__in=ids))
    return rows


def _dead_jobs(using: str, chosen: dict[str, Any], *, by_key: bool) -> QuerySet[Job]:
    """A key is often an aggregate's id too, and whoever discards an order's dead letter does not mean its refund."""
    rows = Job.objects.using(using).filter(state=Job.State.DEAD).defer("arguments", "traceback")
    if name := chosen["job"]:
        rows = rows.filter(Q(name=name) | Q(name__endswith=f".{name}"))
    if text := chosen["error"]:
        rows = rows.filter(Q(error__icontains=text) | Q(error_kind__icontains=text))
    if ids := chosen["id"]:
        rows = rows.filter(Q(id__in=[text for text in ids if _is_uuid(text)]) | Q(key__in=ids if by_key else []))
    return rows


def _refused(using: str, chosen: dict[str, Any]) -> QuerySet[OutboxEvent]:
    rows = OutboxEvent.objects.using(using).filter(status=OutboxEvent.Status.REFUSED).defer("payload")
    if text := chosen["error"]:
        rows = rows.filter(error__icontains=text)
    if ids := chosen["id"]:
        rows = rows.filter(Q(id__in=[text for text in ids if _is_uuid(text)]) | Q(aggregate_id__in=ids))
    return rows


def _repair(action: str, rows: QuerySet[Any]) -> int:
    done: list[Any]
    if rows.model is OutboxEvent:
        done = list(rows)
        repairs.resend_refused(rows.filter(pk__in=[row.pk for row in done]), as_placeholder=action == "discard")
    elif isinstance(rows, Jobs):
        done = job_repairs.discard(rows) if action == "discard" else job_repairs.retry(rows)
    else:
        done = repairs.discard(rows) if action == "discard" else repairs.retry(rows)
    repairs.log("manage.py dead_letters", "Discarded" if action == "discard" else "Retried", done)
    return len(done)


def _is_uuid(text: str) -> bool:
    try:
        UUID(text)
    except ValueError:
        return False
    return True
