import re

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest
from django.urls import is_valid_path
from django.utils.deprecation import MiddlewareMixin

__all__ = ["ProbesFromAnyHost"]

_PROBE = re.compile(r"/(healthz|livez|readyz|metrics)/?$")


class ProbesFromAnyHost(MiddlewareMixin):
    """Lets probes and scrapes come by a pod's address, which ALLOWED_HOSTS cannot list. Put it first.

    Nothing further on sees the unlisted host, so it cannot get into a link or a cache.
    """

    def process_request(self, request: HttpRequest) -> None:
        if probe := _PROBE.search(request.path_info):
            try:
                request.get_host()
            except DisallowedHost:
                # Below the root, the path could as well be a product named "metrics".
                if probe.start() == 0 or getattr(is_valid_path(request.path_info), "app_name", "") == "outbox":
                    request.get_host = lambda: "localhost"  # type: ignore[method-assign]
