"""Spans, and the ids that log lines share with them. Spans are recorded only if the project has set up an SDK."""

import random
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from opentelemetry import context, trace
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from outbox.messages import events
from outbox.runtime.context import Holding
from outbox.runtime.logs import printable

__all__ = ["call", "continued", "is_on", "log_fields", "span", "traceparent"]

_HEADER = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")

_tracer = trace.get_tracer("outbox")
_propagator = TraceContextTextMapPropagator()
_random = random.SystemRandom()

# Without an SDK a trace is only this text, which is not even read unless something is published or logged.
_inherited: ContextVar[str] = ContextVar("outbox_traceparent", default="")
_ids: ContextVar[Mapping[str, str]] = ContextVar("outbox_ids")


def is_on() -> bool:
    return not isinstance(trace.get_tracer_provider(), (trace.ProxyTracerProvider, trace.NoOpTracerProvider))


def traceparent() -> str:
    """The current span as a header, or the start of a new trace that nobody records."""
    return _current() or f"00-{(bits := _random.randbytes(24).hex())[:32]}-{bits[32:]}-00"


def log_fields() -> dict[str, str]:
    """The ids of the work at hand, for a log formatter."""
    fields = {name: printable(value) for name, value in _ids.get({}).items()}
    if key := _key_of(fields.get("aggregate_type")):
        fields[key] = fields.get("aggregate_id", "")
    if header := _current():
        _, fields["trace_id"], fields["span_id"], _ = header.split("-")
    return fields


def continued(traceparent: str) -> AbstractContextManager[None]:
    """Make the span that the header names the parent of any that start inside. A malformed header names none."""
    return _attached(traceparent) if is_on() else Holding({_inherited: traceparent})


@contextmanager
def _attached(traceparent: str) -> Iterator[None]:
    attached = context.attach(_propagator.extract({"traceparent": traceparent}, context.get_current()))
    try:
        with Holding({_inherited: traceparent}):
            yield
    finally:
        context.detach(attached)


def about(ids: Mapping[str, str]) -> Holding:
    """Put these ids on every log line and span inside."""
    return Holding({_ids: {**_ids.get({}), **ids}})


def handling(kind: str, traceparent: str, ids: Mapping[str, str]) -> AbstractContextManager[None]:
    """`continued`, `about` and a span in one, since every message pays for it."""
    if is_on():
        return _handling(kind, traceparent, ids)
    return Holding({_inherited: traceparent, _ids: {**_ids.get({}), **ids}})


@contextmanager
def _handling(kind: str, traceparent: str, ids: Mapping[str, str]) -> Iterator[None]:
    with _attached(traceparent), about(ids), span(f"handle {kind}", SpanKind.CONSUMER):
        yield


def span(
    name: str, kind: SpanKind = SpanKind.INTERNAL, ids: Mapping[str, str] | None = None, started: int | None = None
) -> AbstractContextManager[trace.Span]:
    """A span around a block. `started` dates it back, in nanoseconds since the epoch."""
    return _recorded(name, kind, ids or {}, started) if is_on() else nullcontext(trace.INVALID_SPAN)


def call(name: str) -> AbstractContextManager[trace.Span]:
    """A span around a call to another system."""
    return span(name, SpanKind.CLIENT)


def blame(span: trace.Span, error: Exception) -> None:
    """Record the error's class and never its text, which may quote a customer's data or a password."""
    span.set_status(StatusCode.ERROR)
    span.set_attribute("error.type", type(error).__name__)


@contextmanager
def _recorded(name: str, kind: SpanKind, ids: Mapping[str, str], started: int | None) -> Iterator[trace.Span]:
    with _tracer.start_as_current_span(
        name,
        kind=kind,
        attributes={**_ids.get({}), **ids},
        start_time=started,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield current
        except Exception as error:
            blame(current, error)
            raise


def _key_of(aggregate_type: str | None) -> str | None:
    """What the aggregate's events call its id. Where several use one name, one search of the logs finds them all."""
    kinds = list(events.registry.values()) if aggregate_type else ()
    return next((kind._meta.key for kind in kinds if aggregate_type in (kind._meta.aggregate, kind._meta.stream)), None)


def _current() -> str:
    if is_on() and (now := trace.get_current_span().get_span_context()).is_valid:
        return f"00-{now.trace_id:032x}-{now.span_id:016x}-{now.trace_flags:02x}"
    inherited = _inherited.get()
    return inherited if _HEADER.fullmatch(inherited) else ""
