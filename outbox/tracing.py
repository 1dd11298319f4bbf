"""W3C trace context. Spans are recorded only if the project has set up an OpenTelemetry SDK."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_propagator = TraceContextTextMapPropagator()


def traceparent() -> str:
    """The current span as a header, or the start of a new trace that nobody records."""
    carrier: dict[str, str] = {}
    _propagator.inject(carrier)
    return carrier.get("traceparent") or f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-00"


@contextmanager
def continued(traceparent: str) -> Iterator[None]:
    """Make the span that the header names the parent of any that start inside."""
    token = context.attach(_propagator.extract({"traceparent": traceparent}, context.get_current()))
    try:
        yield
    finally:
        context.detach(token)
