"""Exports traces by OTLP over HTTP, if the standard variables name a collector."""

import os
import sys
from importlib import import_module

from django.core.exceptions import ImproperlyConfigured

from config import process


def start() -> None:
    if not _otlp("ENDPOINT") or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return
    if (protocol := _otlp("PROTOCOL")) not in ("", "http/protobuf"):
        raise ImproperlyConfigured(
            f"Traces are sent as http/protobuf, not {protocol}. "
            "Unset OTEL_EXPORTER_OTLP_PROTOCOL and name the collector's HTTP port, usually 4318."
        )

    # Slow to import, so only a process that exports pays for them.
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": f"orderbox-{process.name()}"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    # A process sends its last spans as it exits, and by default would wait 10 s for a collector that is down.
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=None if _otlp("TIMEOUT") else 2)))
    trace.set_tracer_provider(provider)


def import_redis_without_the_sdk() -> None:
    """redis-py loads the SDK whenever it is installed, for metrics that we do not use, and slows every start."""
    if (name := "opentelemetry.sdk.metrics") not in sys.modules:
        sys.modules[name] = None  # type: ignore[assignment]
        try:
            import_module("redis")
        finally:
            del sys.modules[name]


def _otlp(option: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{option}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{option}", "")
