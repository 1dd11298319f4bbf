"""The dead letters and dead jobs of every database on one page, grouped by error."""

from collections import defaultdict
from typing import Any

from django.contrib.admin import ModelAdmin
from django.core.exceptions import PermissionDenied
from django.db.models import Count, Max, Min
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import reverse

from outbox.admin.base import list_url
from outbox.db.aliases import databases
from outbox.db.probes import Probe
from outbox.models import Job, ParkedMessage

MAX_GROUPS = 100  # For each database. An error that quotes its message makes a group of every dead letter.
KINDS = {ParkedMessage: "parked messages", Job: "jobs"}


def page(request: HttpRequest, parked: "ModelAdmin[Any]") -> TemplateResponse:
    admins = [it for it in (parked, parked.admin_site.get_model_admin(Job)) if it.has_view_permission(request)]
    if not admins:
        raise PermissionDenied
    probes = {(alias, it): Probe(_groups, alias, it.model) for alias in databases() for it in admins}
    by_error = defaultdict(list)
    for (_, admin), probe in probes.items():
        allowed = admin.get_actions(request)
        buttons = [(name, f"{name.title()} all") for name in ("retry", "discard") if name in allowed]
        for group in probe.value or ():
            by_error[group["error_kind"]].append(group | {"buttons": buttons})
    context = {
        **parked.admin_site.each_context(request),
        "title": "Dead letters",
        "errors": sorted(by_error.items(), key=lambda item: -sum(group["count"] for group in item[1])),
        "problems": {alias: probe.problem for (alias, _), probe in probes.items() if probe.problem},
        "cut_at": MAX_GROUPS if any(len(probe.value or ()) == MAX_GROUPS for probe in probes.values()) else None,
        "hidden": [kind for model, kind in KINDS.items() if model not in [it.model for it in admins]],
    }
    return TemplateResponse(request, "outbox/dead_letters.html", context)


def _groups(using: str, model: Any) -> list[dict[str, Any]]:
    owner, since = ("name", "ended_at") if model is Job else ("consumer", "parked_at")
    dead = model.objects.using(using).filter(state="dead")
    groups = dead.values("error_kind", owner).annotate(
        count=Count("pk"), first=Min(since), last=Max(since), newest=Max("pk")
    )
    return [
        {
            **group,
            "database": using,
            "newest_url": reverse(f"admin:outbox_{model._meta.model_name}_change", args=[f"{using}.{group['newest']}"]),
            "list_url": list_url(
                model, using, state__exact="dead", **{owner: group[owner]}, error_kind=group["error_kind"]
            ),
        }
        for group in groups.order_by("-count")[:MAX_GROUPS]
    ]
