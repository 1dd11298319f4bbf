"""How the overview, the timeline and `outbox_status` put figures into sentences."""

from datetime import datetime, timedelta

from django.utils import timezone


def duration(length: timedelta) -> str:
    seconds = max(length.total_seconds(), 0)
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.{2 if unit == 's' and seconds < 10 else 1}f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def counted(count: int, noun: object, plural: object = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def no_progress(last_seen: datetime | None) -> str:
    return f"has made no progress {f'for {duration(timezone.now() - last_seen)}' if last_seen else 'yet'}"
