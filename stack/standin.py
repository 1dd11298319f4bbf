"""What the stand-ins share: a command line, JSON over HTTP, and a SQLite file that survives a kill."""

import argparse
import base64
import hmac
import json
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Protocol

MAX_BODY = 2**20


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: str
    headers: Message
    body: str

    def presents(self, credentials: Sequence[str]) -> bool:
        presented = self.headers.get("Authorization", "").encode()
        return any(hmac.compare_digest(presented, credential.encode()) for credential in credentials)


@dataclass(frozen=True)
class Response:
    status: int
    body: Any
    headers: Mapping[str, str]


class Application(Protocol):
    def answer(self, request: Request) -> Response | None:
        """None closes the connection without an answer."""

    def refuse(self, message: str) -> Response:
        """A 400, in the shape of this API's errors."""


def basic(user_info: str) -> str:
    return f"Basic {base64.b64encode(user_info.encode()).decode()}"


def command_line(module: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, required=True, help="0 picks a free one")
    parser.add_argument("--data", type=Path, required=True, help="the SQLite file, made if it is missing")
    return parser


def serve(application: Application, options: argparse.Namespace) -> None:
    with Server((options.host, options.port), application) as server:
        print(f"Listening on http://{options.host}:{server.server_port}", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


class Server(ThreadingHTTPServer):
    """Has a thread for each connection, so that a slow call holds up no other."""

    request_queue_size = 1024  # With the default of 5, a burst of connections waits for TCP to retry.

    def __init__(self, address: tuple[str, int], application: Application) -> None:
        super().__init__(address, Handler)
        self.application = application


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # Otherwise each body waits 40 ms for its headers to be acknowledged.

    def handle(self) -> None:
        with suppress(ConnectionError):  # A client that was killed mid-call.
            super().handle()

    def do_GET(self) -> None:
        if not (response := self._answer()):
            self.close_connection = True
            return
        body = json.dumps(response.body).encode()
        self.send_response(response.status)
        for name, value in {"Content-Type": "application/json", **response.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_request(self, *_: Any, **__: Any) -> None:
        """A line for each call would swamp the log."""

    def _answer(self) -> Response | None:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not length.isdecimal() or int(length) > MAX_BODY:
            self.close_connection = True
            return self.server.application.refuse(f"A request needs a Content-Length of at most {MAX_BODY}.")
        body = self.rfile.read(int(length))
        if len(body) < int(length):
            raise ConnectionAbortedError  # Half of `amount=5000` is still a valid request.
        path, _, query = self.path.partition("?")
        if (self.command, path) == ("GET", "/healthz"):
            return Response(200, {"status": "ok"}, {})
        return self.server.application.answer(
            Request(self.command, path, query, self.headers, body.decode(errors="replace"))
        )


class Database:
    """Use it only inside `transaction()`."""

    def __init__(self, path: Path, schema: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = threading.Lock()
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {schema}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._db:
            yield
