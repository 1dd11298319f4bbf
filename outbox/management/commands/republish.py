import logging
import re
from contextlib import suppress
from datetime import datetime, time, timedelta
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.utils import timezone
from django.utils.dateparse import parse_date, parse_datetime

from outbox import repair
from outbox.conf import databases
from outbox.errors import is_outage
from outbox.models import OutboxEvent

logger = logging.getLogger(__name__)

TIMES = "2026-03-01, '2026-03-01 14:30', 2026-03-01T14:30:00+01:00, 14:30, yesterday, 90m or '2 hours ago'"
_AGO = re.compile(r"(\d+(?:\.\d+)?) *(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)(?: +ago)?")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class Command(BaseCommand):
    help = "Send events to Kafka again. A consumer that already has one drops it."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--aggregate", action="append", type=str.strip, metavar="ID", help="Repeatable.")
        parser.add_argument("--since", help=f"Written at or after this time, such as {TIMES}.")
        parser.add_argument("--until", help="Written before this time. A bare date includes that day.")
        parser.add_argument("--type", dest="kind", metavar="TYPE", help="Only this type of aggregate.")
        parser.add_argument("--database", action="append", choices=databases(), help="Default: every outbox.")
        parser.add_argument("--dry-run", action="store_true", help="Only count them.")

    def handle(self, *, database: list[str] | None, dry_run: bool, **chosen: Any) -> None:
        selection, outages = self._selection(**chosen), []
        for alias in dict.fromkeys(database or databases()):
            events = OutboxEvent.objects.using(alias).filter(status=OutboxEvent.Status.PROCESSED, **selection)
            try:
                count = events.count() if dry_run else repair.republish(events)
            except Exception as error:
                if not is_outage(error):
                    raise
                outages.append(f"{alias} is unavailable: {error}")
                continue
            self.stdout.write(f"{alias}: {count} {'would be ' * dry_run}queued for the relay")
            if count and not dry_run:
                described = {name: str(value) for name, value in selection.items()}
                logger.warning("Republished by manage.py republish in %s: %d events with %s", alias, count, described)
        if outages:
            raise CommandError("\n".join(outages))

    def _selection(
        self, *, aggregate: list[str] | None, since: str | None, until: str | None, kind: str | None, **_: Any
    ) -> dict[str, Any]:
        start = None if since is None else moment(since)
        end = None if until is None else moment(until, end_of_day=True)
        if not (aggregate or start or end):
            raise CommandError("Choose the events with --aggregate, --since or --until.")
        if start and end and start >= end:
            raise CommandError(f"--since ({start}) must come before --until ({end}).")
        if start or end:
            self.stdout.write(f"Events written from {start or 'the beginning'} until {end or 'now'}")
        given = {"aggregate_id__in": aggregate, "aggregate_type": kind, "created_at__gte": start, "created_at__lt": end}
        return {lookup: value for lookup, value in given.items() if value is not None}


def moment(typed: str, *, end_of_day: bool = False) -> datetime:
    """A time as a person types it. Without an offset it is in the project's time zone, as admin shows it."""
    text, now = typed.strip().lower(), timezone.localtime()
    with suppress(ValueError, OverflowError):
        if text == "now":
            return now
        if ago := _AGO.fullmatch(text):
            return timezone.now() - timedelta(seconds=float(ago[1]) * _SECONDS[ago[2][0]])
        if day := {"today": now.date(), "yesterday": now.date() - timedelta(days=1)}.get(text) or parse_date(text):
            return timezone.make_aware(datetime.combine(day + timedelta(days=end_of_day), time()))
        text = re.sub(r" *UTC$", "Z", text.upper())
        if found := parse_datetime(f"{now.date()} {text}" if re.match(r"\d\d?:", text) else text):
            return found if timezone.is_aware(found) else timezone.make_aware(found)
    raise CommandError(f"{typed!r} cannot be read as a time. Try {TIMES}.")
