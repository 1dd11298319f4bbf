"""Celery's connection to a `rediss://` server, which is here a TLS socket that only says who trusted it."""

import os
import socket
import ssl
import sys
from subprocess import Popen

import pytest
import trustme

from stack.environment import SOURCE_ROOT

CONNECT = "from config.celery import app; app.connection_for_write().ensure_connection(max_retries=0)"
AUTHORITY = trustme.CA()


@pytest.mark.parametrize(
    ("issuer", "host", "trusted"),
    [(AUTHORITY, "127.0.0.1", True), (trustme.CA(), "127.0.0.1", False), (AUTHORITY, "other.invalid", False)],
    ids=["ours", "another authority", "another host"],
)
def test_the_password_goes_only_to_a_server_with_a_good_certificate(tmp_path, issuer, host, trusted):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer.issue_cert(host).configure_cert(context)
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ours.pem")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        url = f"rediss://:a-password@127.0.0.1:{server.getsockname()[1]}/0"
        variables = os.environ | {"REDIS_URL": url, "SSL_CERT_FILE": str(tmp_path / "ours.pem")}
        with Popen([sys.executable, "-c", CONNECT], cwd=SOURCE_ROOT, env=variables) as client:
            try:
                with context.wrap_socket(server.accept()[0], server_side=True) as connection:
                    heard = connection.recv(4096)
            except OSError:
                heard = b""
            finally:
                client.kill()

    assert (b"a-password" in heard) == trusted
