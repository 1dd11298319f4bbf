import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass(frozen=True)
class Span:
    service: str
    name: str
    trace_id: str
    id: str
    parent: str
    attributes: dict


class Collector(ThreadingHTTPServer):
    """Receives OTLP over HTTP on loopback. While `down` is set it answers nothing."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.bodies = [], []
        self.down, self.dropped = False, 0
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def trace(self, trace_id):
        return [span for span in self.spans if span.trace_id == trace_id]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.down:
            self.server.dropped += 1
            return
        self.server.bodies.append(body)
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = _plain(batch.resource.attributes)["service.name"]
            self.server.spans += [
                Span(service, s.name, s.trace_id.hex(), s.span_id.hex(), s.parent_span_id.hex(), _plain(s.attributes))
                for scope in batch.scope_spans
                for s in scope.spans
            ]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def _plain(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}
