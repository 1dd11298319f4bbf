"""The part of Kafka Connect's REST API that we use."""

import re
import time
from typing import Any
from urllib.parse import unquote

from outbox.conf import options
from outbox.errors import Unavailable
from outbox.publishing.routes import END

SETTLE_SECONDS = 90


class Rejected(Exception):
    """The request is wrong, and repeating it would not help."""


def call(method: str, path: str, body: Any = None, *, timeout: float = 30) -> Any:
    """Return the answer's JSON, or None if there is none or no such connector."""
    import urllib3  # An extra, and a project that polls imports this module too.

    try:
        url = urllib3.util.parse_url(options().debezium.connect_url)
    except urllib3.exceptions.LocationParseError:  # Its text can quote the password.
        raise Rejected("CONNECT_URL is not a valid URL. A user and password in it must be percent-encoded.") from None
    headers = urllib3.make_headers(basic_auth=url.auth and unquote(url.auth, encoding="latin-1"))
    address = url._replace(auth=None).url.rstrip("/")  # Errors quote it, so it must not hold the password.
    try:
        with urllib3.PoolManager() as http:  # The shared one logs a warning whenever two threads ask at once.
            response = http.request(method, address + path, json=body, headers=headers, timeout=timeout, retries=False)
    except urllib3.exceptions.HTTPError as error:
        raise Unavailable(f"Kafka Connect does not answer: {error}") from error
    if response.status == 404:
        return None
    if response.status >= 400:
        passing = response.status == 409 or response.status >= 500  # 409 means that it is rebalancing.
        raise (Unavailable if passing else Rejected)(f"Kafka Connect answered {response.status}: {response.data!r}")
    return response.json() if response.data else None


def state(connector: str, *, timeout: float = 30) -> tuple[str, str]:
    """The worst state of the connector and its task, and the cause of a failure. MISSING if there is no connector."""
    status = call("GET", f"/connectors/{connector}/status", timeout=timeout)
    if status is None:
        return "MISSING", ""
    for part in [status["connector"], *(status["tasks"] or [{"state": "STARTING"}])]:
        if part["state"] != "RUNNING":
            return part["state"], _cause(part.get("trace", ""))
    return "RUNNING", ""


def _cause(trace: str) -> str:
    if "InvalidTopicException" in trace and (route := re.search(rf"[\w.:-]+{END}(?:[\w.:/-]+{END})+", trace)):
        return (
            f"The event for {route[0]} has a header that it does not know. List every name in "
            "OUTBOX['DEBEZIUM']['HEADERS'], and run manage.py debezium apply."
        )
    lines = trace.splitlines()
    causes = lines[:1] + [line for line in lines if line.startswith("Caused by")]
    return causes[-1] if causes else ""


def insist(method: str, path: str, body: Any = None) -> Any:
    """Like `call`, but waits for a cluster that is starting or rebalancing."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while True:
        try:
            return call(method, path, body)
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)
