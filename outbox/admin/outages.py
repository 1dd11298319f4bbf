from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db import router
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from outbox.db.probes import Probe, ping
from outbox.errors import is_outage


class NamesOutages(admin.ModelAdmin):  # type: ignore[type-arg]
    """While the model's database is down or silent, its pages say so promptly."""

    def database_for(self, request: HttpRequest, object_id: str | None) -> str:
        return router.db_for_read(self.model)

    def other_lists(self) -> list[tuple[str, str]]:
        """Names and addresses to offer instead."""
        return []

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        return self._unless_down(request, None, partial(super().changelist_view, request, extra_context))

    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        view = partial(super().changeform_view, request, object_id, *args, **kwargs)
        return self._unless_down(request, object_id, view)

    def history_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        view = partial(super().history_view, request, object_id, *args, **kwargs)
        return self._unless_down(request, object_id, view)

    def _unless_down(
        self, request: HttpRequest, object_id: str | None, view: Callable[[], HttpResponse]
    ) -> HttpResponse:
        alias = self.database_for(request, object_id)
        # Asked from another thread first, because a query to a silent server never returns.
        if not (problem := Probe(ping, alias, name=f"Admin's ping of {alias}").problem):
            try:
                response = view()
                return response.render() if isinstance(response, TemplateResponse) else response  # Templates query too.
            except Exception as error:
                if not is_outage(error):
                    raise
                problem = str(error).partition("\n")[0]
        if not any(self.get_model_perms(request).values()):
            raise PermissionDenied
        context = {
            **self.admin_site.each_context(request),
            "title": str(self.opts.verbose_name_plural).capitalize(),
            "database": alias,
            "problem": problem,
            "lists": [(name, url) for name, url in self.other_lists() if name != alias],
        }
        return TemplateResponse(request, "outbox/unavailable.html", context, status=503)
