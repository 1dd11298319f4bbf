import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Proxy:
    """A TCP proxy in front of one of the test run's servers, to fail it for one client alone."""

    def __init__(self, url):
        self._target = urlsplit(url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._mode = "open"
        self.refused = 0
        self.port = self._listener.getsockname()[1]
        self.url = url.replace(f":{self._target.port}", f":{self.port}")
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Drop every connection, and each new one."""
        self._switch("cut")

    def silence(self):
        """Accept connections and never answer."""
        self._mode = "silent"

    def heal(self):
        self._switch("open")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        _hang_up(self._listener)

    def _switch(self, mode):
        self._mode = mode
        while self._sockets:
            _hang_up(self._sockets.pop())

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self._mode == "cut":
                    self.refused += 1
                    _hang_up(client)
                    continue
                server = socket.create_connection((self._target.hostname, self._target.port))
                self._sockets += [client, server]
                for pair in ((client, server), (server, client)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if self._mode == "open":
                    sink.sendall(data)
        _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
