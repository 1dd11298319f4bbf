"""The dead letters of every database on one page, grouped by error."""

from collections import defaultdict
from typing import Any

from django.contrib.admin import ModelAdmin
from django.core.exceptions import PermissionDenied
from django.db.models import Count, Max, Min
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import reverse

from outbox.admin.base import list_url
from outbox.conf import databases
from outbox.models import ParkedMessage
from outbox.probes import Probe

MAX_GROUPS = 100  # For each database. An error that quotes its message makes a group of every dead letter.


def page(request: HttpRequest, parked: "ModelAdmin[Any]") -> TemplateResponse:
    if not parked.has_view_permission(request):
        raise PermissionDenied
    probes = {alias: Probe(_groups, alias) for alias in databases()}
    by_error = defaultdict(list)
    for probe in probes.values():
        for group in probe.value or ():
            by_error[group["error_kind"]].append(group)
    context = {
        **parked.admin_site.each_context(request),
        "title": "Dead letters",
        "errors": sorted(by_error.items(), key=lambda item: -sum(group["count"] for group in item[1])),
        "problems": {alias: probe.problem for alias, probe in probes.items() if probe.problem},
        "cut_at": MAX_GROUPS if any(len(probe.value or ()) == MAX_GROUPS for probe in probes.values()) else None,
        "buttons": [
            (name, f"{name.title()} all") for name in ("retry", "discard") if name in parked.get_actions(request)
        ],
    }
    return TemplateResponse(request, "outbox/dead_letters.html", context)


def _groups(using: str) -> list[dict[str, Any]]:
    dead = ParkedMessage.objects.using(using).filter(state=ParkedMessage.State.DEAD)
    groups = dead.values("error_kind", "consumer").annotate(
        count=Count("pk"), first=Min("parked_at"), last=Max("parked_at"), newest=Max("pk")
    )
    return [
        {
            **group,
            "database": using,
            "newest_url": reverse("admin:outbox_parkedmessage_change", args=[f"{using}.{group['newest']}"]),
            "list_url": list_url(
                ParkedMessage, using, state__exact="dead", consumer=group["consumer"], error_kind=group["error_kind"]
            ),
        }
        for group in groups.order_by("-count")[:MAX_GROUPS]
    ]
