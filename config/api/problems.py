"""Every error of the API, as an RFC 9457 problem document.

A service only raises DRF's exceptions. It names the field at fault in either of two ways:

    raise ValidationError({"items": {3: {"sku": "No such product."}}}, code="unknown_sku")

    class PriceChanged(APIException):
        status_code, default_code, field = 409, "price_changed", "expected_total"
"""

import logging
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from django.core.exceptions import PermissionDenied, RequestDataTooBig
from django.db import InterfaceError, OperationalError
from django.http import Http404, JsonResponse
from rest_framework import exceptions
from rest_framework.settings import api_settings

logger = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"


class BodyTooLarge(exceptions.APIException):
    status_code = 413
    default_code = "body_too_large"
    default_detail = "The body is larger than 1 MiB."


class DatabaseUnavailable(exceptions.APIException):
    status_code = 503
    default_code = "database_unavailable"
    default_detail = "The database is unavailable. Try again, with the same Idempotency-Key if the request had one."
    wait = 2


def problem(error: exceptions.APIException) -> JsonResponse:
    """Describe the first fault at the top of the document, and all of them under `errors`."""
    faults = list(_faults(error.detail, getattr(error, "field", None) or ""))
    first = faults[0] if faults else {"code": error.default_code, "detail": error.default_detail, "field": None}
    status = HTTPStatus(error.status_code)
    document = {"type": "about:blank", "title": status.phrase, "status": status.value, **first, "errors": faults}
    response = JsonResponse(document, status=status, content_type=MEDIA_TYPE)
    if challenge := getattr(error, "auth_header", None):
        response["WWW-Authenticate"] = challenge
    if wait := getattr(error, "wait", None):
        response["Retry-After"] = int(wait)
    return response


def _faults(detail: Any, field: str) -> Iterator[dict[str, Any]]:
    if isinstance(detail, dict):
        for key, inner in detail.items():
            yield from _faults(inner, _join(field, key))
    elif isinstance(detail, list):
        for index, inner in enumerate(detail):
            yield from _faults(inner, field if isinstance(inner, str) else _join(field, index))
    else:
        yield {"code": detail.code, "detail": str(detail), "field": field or None}


def _join(field: str, key: str | int) -> str:
    if isinstance(key, int):
        return f"{field}[{key}]"
    if key == api_settings.NON_FIELD_ERRORS_KEY:
        return field
    return f"{field}.{key}" if field else key


def exception_handler(error: BaseException | None, context: object = None) -> JsonResponse | None:
    """Answer an expected error. None leaves a bug to Django, which logs it and calls `config.errors.server_error`."""
    match error:
        case exceptions.UnsupportedMediaType():
            return problem(type(error)("", f"{error.detail} Send Content-Type: application/json."))
        case exceptions.APIException():
            return problem(error)
        case Http404():
            return problem(exceptions.NotFound())
        case PermissionDenied():
            return problem(exceptions.PermissionDenied())
        case RequestDataTooBig():
            return problem(BodyTooLarge())
        case OperationalError() | InterfaceError():
            logger.warning("The database is unavailable: %s", error)
            return problem(DatabaseUnavailable())
    return None
