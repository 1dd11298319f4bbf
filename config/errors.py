"""Errors outside a DRF view: a page for a person, and a problem document for a program."""

import sys
from http import HTTPStatus

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from rest_framework import exceptions

from config.api.problems import exception_handler, problem
from shop import views as shop

FOR_PEOPLE = {
    403: "This form was out of date, since you have signed in or out in another tab. Nothing was changed.",
    400: "The address or the form is not acceptable.",
    404: "Nothing is at this address.",
    413: "The form is larger than 1 MiB.",
    500: "Something has failed. The web process's log has the cause.",
    503: "The database is unavailable: PostgreSQL does not answer. Reload this page when it is back.",
}
FOR_CUSTOMERS = FOR_PEOPLE | {
    500: "Something has gone wrong on our side. Please try again in a moment.",
    503: "The shop is unavailable for a moment. Orders that you have placed are safe. Please try again shortly.",
}


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    detail = "The request's host, query or form is not acceptable."
    return _answer(request, exception_handler(exception) or problem(exceptions.ParseError(detail, "bad_request")))


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _answer(request, problem(exceptions.NotFound("Nothing is at this address. /docs lists the routes.")))


def server_error(request: HttpRequest) -> HttpResponse:
    return _answer(request, exception_handler(sys.exception()) or problem(exceptions.APIException(code="server_error")))


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Signing in changes the CSRF token, and so spoils the forms of every other tab."""
    if request.resolver_match and request.resolver_match.view_name in ("shop", "sign-out"):
        return shop.after_stale_form(request)
    return _answer(request, problem(exceptions.PermissionDenied(f"CSRF failed: {reason}", "csrf_failed")))


def _answer(request: HttpRequest, document: JsonResponse) -> HttpResponse:
    in_admin = f"{request.path_info}/".startswith("/admin/")
    if not (in_admin or request.headers.get("Accept", "").startswith("text/html")):
        return document
    status = HTTPStatus(document.status_code)
    template, words = ("config/error.html", FOR_PEOPLE) if in_admin else ("shop/error.html", FOR_CUSTOMERS)
    # Without the request, whose user would have to come from the database.
    page = render_to_string(template, {"title": status.phrase, "text": words.get(status, "")})
    return HttpResponse(page, status=status)
