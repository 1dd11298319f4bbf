"""Stripe's own stripe-mock, which checks a request against Stripe's OpenAPI document and keeps no state."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

from stack import downloads
from tests.support.waiting import eventually

MODULE = "github.com/stripe/stripe-mock@v0.203.0"
KEY = "sk_test_mock"


def executable():
    def build(directory):
        go = shutil.which("go") or downloads.conda("go", "Go", "go-nocgo >=1.24") / "bin" / "go"
        # Without optimisation it builds in half the time.
        command = [go, "install", "-gcflags=all=-N -l", MODULE]
        subprocess.run(command, env=os.environ | {"GOBIN": str(directory), "CGO_ENABLED": "0"}, check=True)

    return downloads.cached("stripe-mock", "stripe-mock", [MODULE], build) / "stripe-mock"


@contextmanager
def running(log):
    """Yields its address."""
    command = [executable(), "-http-addr", "127.0.0.1:0", "-https-addr", "127.0.0.1:0"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield f"http://{eventually(lambda: re.search(r'HTTP at address: (127.0.0.1:[0-9]+)', log.read_text()))[1]}"
        finally:
            process.kill()
