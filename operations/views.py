from typing import Any
from uuid import UUID

from django.contrib import admin
from django.contrib.auth.decorators import permission_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render

from operations.flowmap.diagram import draw
from operations.flowmap.messages import feeds, messages
from operations.overview import Overview
from operations.timeline import Timeline
from orders.models import Order
from outbox.flows import steps
from outbox.probes import Probe


@permission_required("outbox.view_outboxevent", raise_exception=True)
def overview(request: HttpRequest) -> HttpResponse:
    return _page(request, "overview", title="Overview", overview=Overview())


@permission_required(["orders.view_order", "outbox.view_outboxevent"], raise_exception=True)
def timeline(request: HttpRequest, order_id: str) -> HttpResponse:
    try:
        key = UUID(order_id.strip())
    except ValueError:
        raise Http404 from None
    order = Probe(Order.objects.filter(pk=key).first)
    found = Timeline(key)
    if not (order.value or order.problem or found.entries):
        raise Http404
    return _page(
        request, "timeline", title=f"Timeline of order {key}", order=order.value, timeline=found, bars=found.bars()
    )


@permission_required("outbox.view_outboxevent", raise_exception=True)
def flows(request: HttpRequest) -> HttpResponse:
    return _page(request, "flows", title="Flow map", diagram=draw(steps()), map=messages(steps()), feeds=feeds(steps()))


def _page(request: HttpRequest, name: str, **context: Any) -> HttpResponse:
    return render(request, f"operations/{name}.html", admin.site.each_context(request) | context)
