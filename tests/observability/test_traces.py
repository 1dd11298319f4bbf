import re
import subprocess

import pytest
from asgiref.sync import async_to_sync

from config import telemetry
from config.request_traces import trace_requests
from outbox import tracing
from tests.observability.test_logs import HEADER
from tests.support.collector import Collector
from tests.support.processes import spawn

FAIL_IN_A_SPAN = """
import contextlib, django, sys
django.setup()
from outbox import tracing
with contextlib.suppress(ValueError), tracing.span("work"):
    raise ValueError("private" + "-text")
print("opentelemetry.sdk" in sys.modules)
"""


def run(**variables):
    with spawn("-c", FAIL_IN_A_SPAN, log=subprocess.PIPE, no_proxy="127.0.0.1", **variables) as process:
        return process.communicate(timeout=60)[0].decode().strip()


def headers_published_during_a_request(*headers):
    seen = []

    async def application(*_):
        seen.extend([tracing.traceparent(), tracing.traceparent()])

    async_to_sync(trace_requests(application))({"type": "http", "path": "/orders", "headers": headers}, None, None)
    return seen


def test_without_an_sdk_a_callers_trace_is_passed_on():
    assert headers_published_during_a_request((b"traceparent", HEADER.encode())) == [HEADER, HEADER]


@pytest.mark.parametrize("header", [b"", b"\0\xff", HEADER.encode() + b"\n", b"00-" + b"0" * 32 + HEADER.encode()[35:]])
def test_a_request_with_a_malformed_header_gets_one_new_trace(header):
    first, second = headers_published_during_a_request((b"traceparent", header))

    assert first == second
    assert re.fullmatch(r"00-(?!0{32})[0-9a-f]{32}-[0-9a-f]{16}-00", first)


@pytest.mark.slow
def test_a_process_without_a_collector_does_not_import_the_sdk():
    assert run(OTEL_EXPORTER_OTLP_ENDPOINT="") == "False"


@pytest.mark.slow
def test_a_failed_span_is_exported_at_exit_with_the_errors_class_and_not_its_text():
    with Collector() as collector:
        assert run(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, OTEL_SERVICE_NAME="chosen") == "True"

    assert [(span.service, span.attributes) for span in collector.spans] == [("chosen", {"error.type": "ValueError"})]
    assert b"private-text" not in b"".join(collector.bodies)


def test_asking_for_grpc_is_refused_with_the_fix(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4317")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")

    with pytest.raises(telemetry.ImproperlyConfigured, match="HTTP port"):
        telemetry.start()
