"""The probes and metrics of one long-running command, on a port of its own."""

import logging
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from outbox.monitoring import health
from outbox.monitoring.catalogue import Reading
from outbox.monitoring.metrics import scrape
from outbox.runtime.heartbeats import HeartbeatWriter

logger = logging.getLogger(__name__)


@contextmanager
def serving(address: tuple[str, int], heartbeats: Sequence[HeartbeatWriter], scope: scrape.Scope) -> Iterator[None]:
    with _Server(address, heartbeats, scope) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        logger.info("/healthz, /livez and /metrics are at %s:%d", *server.server_address[:2])
        try:
            yield
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True

    def __init__(self, address: tuple[str, int], heartbeats: Sequence[HeartbeatWriter], scope: scrape.Scope) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.heartbeats, self.scope = heartbeats, scope
        super().__init__(address, _Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.warning("A probe or a scrape was not answered: %r", sys.exception())


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10  # A client that sends nothing would keep its thread for ever.

    def do_GET(self) -> None:
        heartbeats = self.server.heartbeats
        match self.path.partition("?")[0].rstrip("/"):
            case "/healthz" | "/readyz":
                self._report(health.lack_of_progress(heartbeats))
            case "/livez":
                self._report(health.hung_loops(heartbeats))
            case "/metrics":
                own = Reading("process_healthy", not health.lack_of_progress(heartbeats), {})
                self._answer(200, scrape.as_text([own, *scrape.read(self.server.scope)]), scrape.CONTENT_TYPE)
            case _:
                self._answer(404, b"This port has /healthz, /livez and /metrics.\n")

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds."""

    def _report(self, problems: list[str]) -> None:
        self._answer(503 if problems else 200, "".join(f"{it.strip()}\n" for it in problems or ["ok"]).encode())

    def _answer(self, status: int, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
