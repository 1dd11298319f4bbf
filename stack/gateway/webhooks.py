"""Signs and sends an event as Stripe does, but only once."""

import hmac
import json
import time
from dataclasses import dataclass

import urllib3

from stack.gateway.wire import Json, new_object


@dataclass(frozen=True)
class Endpoint:
    url: str
    secret: str

    def send(self, kind: str, subject: Json) -> int | str:
        """Return the status of the answer, or why there was none."""
        body = json.dumps(new_object("event", "evt") | {"type": kind, "data": {"object": subject}})
        headers = {"Content-Type": "application/json", "Stripe-Signature": signature(body, self.secret)}
        try:
            return urllib3.request("POST", self.url, body=body, headers=headers, retries=False, timeout=10).status
        except urllib3.exceptions.HTTPError as error:
            return str(error)


def signature(body: str, secret: str, at: int | None = None) -> str:
    at = int(time.time()) if at is None else at
    return f"t={at},v1={hmac.new(secret.encode(), f'{at}.{body}'.encode(), 'sha256').hexdigest()}"
