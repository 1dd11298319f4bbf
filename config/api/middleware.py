from typing import Any

from asgiref.sync import iscoroutinefunction
from django.core.exceptions import MiddlewareNotUsed
from django.http import HttpRequest
from django.utils.decorators import sync_and_async_middleware
from django.utils.deprecation import MiddlewareMixin
from servestatic.middleware import ServeStaticMiddleware


@sync_and_async_middleware
def static_files(get_response: Any) -> Any:
    """ServeStatic is asynchronous, and would take every request back to the event loop. See `one_thread`."""
    if not iscoroutinefunction(get_response):
        raise MiddlewareNotUsed
    return ServeStaticMiddleware(get_response)


class ChunkedBodyMiddleware(MiddlewareMixin):
    """Measures a body that came without a Content-Length, which DRF would otherwise take for an empty one."""

    def process_request(self, request: HttpRequest) -> None:
        if request.method in ("POST", "PUT", "PATCH") and not request.META.get("CONTENT_LENGTH"):
            request.META["CONTENT_LENGTH"] = str(len(request.body))
