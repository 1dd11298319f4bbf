"""HTTP, with a thread for each connection so that a slow call holds up no other."""

import base64
import hmac
import json
import secrets
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from stack.gateway.api import Gateway
from stack.gateway.wire import Refusal, Reply, decode_form

MAX_BODY = 2**20


class Server(ThreadingHTTPServer):
    request_queue_size = 1024  # With the default of 5, a burst of connections waits for TCP to retry.

    def __init__(self, address: tuple[str, int], gateway: Gateway, api_key: str) -> None:
        super().__init__(address, Handler)
        self.gateway = gateway
        # Stripe takes the key as a bearer token, or as the user name that `curl -u KEY:` sends.
        self.credentials = (f"Bearer {api_key}".encode(), b"Basic " + base64.b64encode(f"{api_key}:".encode()))


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # Otherwise each body waits 40 ms for its headers to be acknowledged.

    def handle(self) -> None:
        with suppress(ConnectionError):  # A client that was killed mid-call.
            super().handle()

    def do_GET(self) -> None:
        try:
            reply = self._answer()
        except Refusal as refusal:
            reply = refusal.reply
        if reply.lost:
            self.close_connection = True
            return
        body = json.dumps(reply.body).encode()
        self.send_response(reply.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Request-Id", f"req_{secrets.token_hex(7)}")
        if reply.replayed:
            self.send_header("Idempotent-Replayed", "true")
        if reply.status == 500:
            self.send_header("Stripe-Should-Retry", "false")
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_DELETE = do_GET

    def log_request(self, *_: Any, **__: Any) -> None:
        """`GET /sandbox/calls` has the recent calls; a line for each would swamp the log."""

    def _answer(self) -> Reply:
        path, _, query = self.path.partition("?")
        body = self._body()
        if (self.command, path) == ("GET", "/healthz"):
            return Reply(200, {"status": "ok"})
        presented = self.headers.get("Authorization", "").encode()
        if not any(hmac.compare_digest(presented, credential) for credential in self.server.credentials):
            raise Refusal(401, "Invalid API Key provided.")
        given = decode_form(f"{query}&{body}")
        return self.server.gateway.handle(self.command, path, given, self.headers.get("Idempotency-Key"))

    def _body(self) -> str:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not length.isdecimal() or int(length) > MAX_BODY:
            self.close_connection = True
            raise Refusal(400, f"A request needs a Content-Length of at most {MAX_BODY}.")
        body = self.rfile.read(int(length))
        if len(body) < int(length):
            raise ConnectionAbortedError  # Half of `amount=5000` is still a valid request.
        return body.decode(errors="replace")
