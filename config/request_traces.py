"""Gives each request a trace, which its log lines and its events carry. It is the caller's, if the caller sent one."""

from collections.abc import Mapping
from http import HTTPMethod
from typing import Any

from django.contrib.admindocs.views import simplify_regex
from django.urls import Resolver404, resolve
from opentelemetry.trace import SpanKind, StatusCode

from config.api.body_limit import Application, Receive, Send
from outbox import tracing

UNTRACED = ("/healthz", "/readyz", "/metrics", "/static/")


def trace_requests(application: Application) -> Application:
    async def traced(scope: dict[str, Any], receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"].startswith(UNTRACED):
            return await application(scope, receive, send)
        with tracing.continued(dict(scope["headers"]).get(b"traceparent", b"").decode("latin-1")):
            if tracing.is_on():
                return await recorded(scope, receive, send)
            with tracing.continued(tracing.traceparent()):
                return await application(scope, receive, send)

    async def recorded(scope: dict[str, Any], receive: Receive, send: Send) -> None:
        # The route and not the address: a path, a query or a header may hold anything.
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "_OTHER"
        route = _route(scope["path"])
        attributes = {"http.request.method": method, "http.route": route}
        with tracing.span(f"{method} {route}".strip(), SpanKind.SERVER, attributes) as span:

            async def noting_status(message: Mapping[str, Any]) -> None:
                if message["type"] == "http.response.start":
                    span.set_attribute("http.response.status_code", message["status"])
                    if message["status"] >= 500:
                        span.set_status(StatusCode.ERROR)
                await send(message)

            await application(scope, receive, noting_status)

    return traced


def _route(path: str) -> str:
    try:
        return simplify_regex(resolve(path).route.removesuffix("/?$"))
    except Resolver404:
        return ""
