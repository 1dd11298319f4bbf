"""Routes and credentials."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, unquote

import msgspec

from stack.registry.errors import Code, Refusal
from stack.registry.resources import Call, Json
from stack.registry.store import Store
from stack.standin import Request, Response, basic

HEADERS = {"Content-Type": "application/vnd.schemaregistry.v1+json"}

# Each * is one segment of the path, and an argument of the call.
ROUTES: dict[str, dict[str, Callable[..., Any]]] = {
    "/schemas/types": {"GET": Call.types},
    "/schemas/ids/*": {"GET": Call.schema},
    "/schemas/ids/*/subjects": {"GET": Call.schema_subjects},
    "/schemas/ids/*/versions": {"GET": Call.schema_versions},
    "/subjects": {"GET": Call.subjects},
    "/subjects/*": {"POST": Call.look_up},
    "/subjects/*/versions": {"GET": Call.versions, "POST": Call.register},
    "/subjects/*/versions/*": {"GET": Call.version},
    "/compatibility/subjects/*/versions": {"POST": Call.test},
    "/compatibility/subjects/*/versions/*": {"POST": Call.test},
    "/config": {"GET": Call.level, "PUT": Call.set_level, "DELETE": Call.clear_level},
    "/config/*": {"GET": Call.level, "PUT": Call.set_level, "DELETE": Call.clear_level},
}


class Api:
    def __init__(self, store: Store, user_info: str) -> None:
        self._store = store
        self._credentials = [basic(user_info)] if user_info else []

    def answer(self, request: Request) -> Response:
        try:
            if self._credentials and not request.presents(self._credentials):
                raise Refusal(Code.UNAUTHORIZED, "Unauthorized")
            act, arguments = _route(request)
            call = Call(self._store, dict(parse_qsl(request.query)), _body(request))
            # One transaction, or two schemas that conflict with each other could both pass the check.
            with self._store.transaction():
                return Response(200, act(call, *arguments), HEADERS)
        except Refusal as refusal:
            return _response(refusal)

    def refuse(self, message: str) -> Response:
        return _response(Refusal(Code.BAD_REQUEST, message))


def _route(request: Request) -> tuple[Callable[..., Any], list[str]]:
    for pattern, methods in ROUTES.items():
        if match := re.fullmatch(pattern.replace("*", "([^/]+)") + "/?", request.path):
            if request.method not in methods:
                raise Refusal(Code.METHOD_NOT_ALLOWED, f"This stand-in has no {request.method} {request.path}.")
            return methods[request.method], [unquote(segment) for segment in match.groups()]
    # Confluent's deserializer asks for /associations, and takes only a 404 to mean that there are none.
    raise Refusal(Code.NO_SUCH_ROUTE, f"This stand-in has no {request.path}.")


def _body(request: Request) -> Json:
    try:
        return msgspec.json.decode(request.body or "{}", type=Json)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal(Code.BAD_REQUEST, f"The body must be a JSON object: {error}") from None


def _response(refusal: Refusal) -> Response:
    challenge = {"WWW-Authenticate": 'Basic realm="registry"'} if refusal.status == 401 else {}
    return Response(refusal.status, refusal.body, HEADERS | challenge)
