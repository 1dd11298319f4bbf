import socket
import threading
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

from stack.ports import HOST


class Proxy:
    """A TCP proxy in front of one of a stack's servers, to fail it for some of its clients alone."""

    def __init__(self, url: str, port: int = 0) -> None:
        self._target = urlsplit(url)
        self._listener = socket.create_server((HOST, port))
        self._sockets: set[socket.socket] = set()
        self._mode = "open"
        self.refused = 0
        self.port = self._listener.getsockname()[1]
        self.url = url.replace(f":{self._target.port}", f":{self.port}")
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        """Drop every connection, and each new one."""
        self._switch("cut")

    def silence(self) -> None:
        """Accept connections and never answer."""
        self._mode = "silent"

    def heal(self) -> None:
        self._switch("open")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        self._hang_up(self._listener)

    def _switch(self, mode: str) -> None:
        self._mode = mode
        for connection in self._sockets.copy():
            self._hang_up(connection)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self._mode == "cut" or not self._forward(client):
                    self.refused += 1
                    self._hang_up(client)

    def _forward(self, client: socket.socket) -> bool:
        try:
            server = socket.create_connection((self._target.hostname, self._target.port or 0))
        except OSError:
            return False
        self._sockets |= {client, server}
        for pair in ((client, server), (server, client)):
            threading.Thread(target=self._pump, args=pair, daemon=True).start()
        return True

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if self._mode == "open":
                    sink.sendall(data)
        self._hang_up(sink)

    def _hang_up(self, connection: socket.socket) -> None:
        self._sockets.discard(connection)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        connection.close()
