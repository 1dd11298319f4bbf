import socket
from contextlib import contextmanager, suppress

import httpx

from tests.support.processes import spawn
from tests.support.waiting import eventually

# Embedded, Granian is a single process, so a kill reaches the code that is serving the request.
SERVE = """
import asyncio, sys
from granian.server.embed import Server
from config.asgi import application
asyncio.run(Server(application, address="127.0.0.1", port=int(sys.argv[1]), interface="asginl").serve())
"""


@contextmanager
def web_server(**variables):
    """A real web process on this test run's databases. Gives an HTTP client for it, and the process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        spawn("-c", SERVE, str(port), **variables) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as http,
    ):

        def is_up():
            assert process.poll() is None, "the web server did not start"
            with suppress(httpx.TransportError):
                return http.get("/healthz").is_success

        eventually(is_up)
        yield http, process
