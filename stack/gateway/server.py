"""Stripe's credentials and response headers."""

import secrets

from stack.gateway.api import Gateway
from stack.gateway.wire import Refusal, Reply, decode_form
from stack.standin import Request, Response, basic


class Stripe:
    def __init__(self, gateway: Gateway, api_key: str) -> None:
        self._gateway = gateway
        # Stripe takes the key as a bearer token, or as the user name that `curl -u KEY:` sends.
        self._credentials = (f"Bearer {api_key}", basic(f"{api_key}:"))

    def answer(self, request: Request) -> Response | None:
        try:
            if not request.presents(self._credentials):
                raise Refusal(401, "Invalid API Key provided.")
            given = decode_form(f"{request.query}&{request.body}")
            reply = self._gateway.handle(request.method, request.path, given, request.headers.get("Idempotency-Key"))
        except Refusal as refusal:
            reply = refusal.reply
        return None if reply.lost else _response(reply)

    def refuse(self, message: str) -> Response:
        return _response(Refusal(400, message).reply)


def _response(reply: Reply) -> Response:
    headers = {"Request-Id": f"req_{secrets.token_hex(7)}"}
    if reply.replayed:
        headers["Idempotent-Replayed"] = "true"
    if reply.status == 500:
        headers["Stripe-Should-Retry"] = "false"
    return Response(reply.status, reply.body, headers)
