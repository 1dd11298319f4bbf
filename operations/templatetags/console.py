from datetime import datetime, timedelta
from typing import Any

from django import template
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html

register = template.Library()


@register.filter
def duration(length: timedelta) -> str:
    seconds = max(length.total_seconds(), 0)
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.{2 if unit == 's' and seconds < 10 else 1}f} {unit}"
    return f"{seconds * 1000:.0f} ms"


@register.simple_tag
def progress(at: datetime | None, stalled_before: datetime) -> str:
    text = f"{duration(timezone.now() - at)} ago" if at else "never"
    return format_html('<span class="outbox-badge {}">{}</span>', "good" if at and at > stalled_before else "bad", text)


@register.simple_tag
def figure(value: int | str, tone: str, model: str, **filters: Any) -> str:
    """A number that links to the rows which it counts, and takes on the tone unless it is zero."""
    return format_html(
        '<a class="{}" href="{}">{}</a>',
        f"outbox-badge {tone}" if value else "zero",
        reverse(f"admin:outbox_{model}_changelist", query=filters),
        f"{value:,}" if isinstance(value, int) else value,
    )
