"""Errors outside a DRF view: a page for a person, and a problem document for a program."""

import sys
from http import HTTPStatus

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from rest_framework import exceptions

from config.api.problems import exception_handler, problem

FOR_PEOPLE = {
    400: "The address or the form is not acceptable.",
    404: "Nothing is at this address.",
    413: "The form is larger than 1 MiB.",
    500: "Something has failed. The web process's log has the cause.",
    503: "The database is unavailable: PostgreSQL does not answer. Reload this page when it is back.",
}


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    detail = "The request's host, query or form is not acceptable."
    return _answer(request, exception_handler(exception) or problem(exceptions.ParseError(detail, "bad_request")))


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _answer(request, problem(exceptions.NotFound("Nothing is at this address. /docs lists the routes.")))


def server_error(request: HttpRequest) -> HttpResponse:
    return _answer(request, exception_handler(sys.exception()) or problem(exceptions.APIException(code="server_error")))


def _answer(request: HttpRequest, document: JsonResponse) -> HttpResponse:
    in_admin = f"{request.path_info}/".startswith("/admin/")
    if not (in_admin or request.headers.get("Accept", "").startswith("text/html")):
        return document
    status = HTTPStatus(document.status_code)
    context = {"title": status.phrase, "text": FOR_PEOPLE.get(status, ""), "home": "/admin/" if in_admin else "/"}
    # Without the request, whose user would have to come from the database.
    return HttpResponse(render_to_string("config/error.html", context), status=status)
