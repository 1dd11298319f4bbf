import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from stack import ports, unprivileged
from tests.support.waiting import eventually

# A plain proxy_pass: nothing here is set for the sake of streams but the number of connections.
CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events { worker_connections 4096; }
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {
        listen 127.0.0.1:PORT;
        location / { proxy_pass http://127.0.0.1:UPSTREAM; }
    }
}
"""


@contextmanager
def nginx(upstream):
    """Run one in front of this port, and yield its own."""
    if not (program := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs nginx, which is not installed")
    port = ports.assign(["nginx"], kept={})["nginx"]
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "nginx.conf")
        config.write_text(CONFIG.replace("PORT", str(port)).replace("UPSTREAM", str(upstream)))
        for path in (config.parent, config):
            unprivileged.hand_over(path)
        command = [program, "-p", directory, "-c", config, "-e", "stderr"]
        with subprocess.Popen(command, **unprivileged.subprocess_options()) as process:
            try:
                eventually(lambda: not ports.is_free(port))
                yield port
            finally:
                process.kill()
