import threading
from socketserver import StreamRequestHandler, TCPServer

import pytest


@pytest.fixture(autouse=True)
def real_smtp(settings):
    """Django's test set-up swaps the back end for a list. These tests talk to the test servers' Mailpit."""
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"


@pytest.fixture
def replies(settings):
    """Points mail at a server that gives these replies, by command; "." is the message's end."""
    script = {"DATA": "354 Go on"}

    class Conversation(StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 Ready\r\n")
            in_message = False
            for line in self.rfile:
                if in_message and line != b".\r\n":
                    continue
                command = line.decode().split()[0].upper()
                in_message = command == "DATA"
                self.wfile.write(f"{script.get(command, '250 OK')}\r\n".encode())

    with TCPServer(("127.0.0.1", 0), Conversation) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings.EMAIL_HOST, settings.EMAIL_PORT = server.server_address
        yield script
        server.shutdown()
