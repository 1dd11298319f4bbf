from django.http import HttpRequest
from django.utils.deprecation import MiddlewareMixin


class ChunkedBodyMiddleware(MiddlewareMixin):
    """Measures a body that came without a Content-Length, which DRF would otherwise take for an empty one."""

    def process_request(self, request: HttpRequest) -> None:
        if request.method in ("POST", "PUT", "PATCH") and not request.META.get("CONTENT_LENGTH"):
            request.META["CONTENT_LENGTH"] = str(len(request.body))
