"""A read-only admin for a table that exists in several databases."""

from collections.abc import Iterable
from typing import Any

from django.contrib.admin.views.main import ChangeList
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from outbox.admin.filters import chosen_database
from outbox.admin.read_only import ReadOnlyAdmin
from outbox.conf import databases


def address(row: Model) -> str:
    """Every database numbers its rows from 1, so a row's address includes its database."""
    return f"{row._state.db}.{row.pk}"


def url_of(row: Model) -> str:
    return reverse(f"admin:outbox_{row._meta.model_name}_change", args=[address(row)])


def list_url(model: type[Model], database: str | None, **filters: str) -> str:
    return reverse(f"admin:outbox_{model._meta.model_name}_changelist", query={"database": database or "", **filters})


def block(text: str) -> SafeString:
    return format_html('<pre class="outbox-text">{}</pre>', text)


def table(pairs: Iterable[tuple[str, str]]) -> SafeString:
    return format_html("<table>{}</table>", format_html_join("", "<tr><th>{}</th><td>{}</td></tr>", pairs))


class _ChangeList(ChangeList):
    def url_for_result(self, result: Model) -> str:
        return url_of(result)


class PerDatabaseAdmin(ReadOnlyAdmin):
    ordering = ["-pk"]
    change_form_template = "outbox/row.html"

    class Media:
        css = {"all": ["outbox/console.css"]}

    def actions_for(self, row: Any) -> list[str]:
        """The names of the actions that the row's own page offers."""
        return []

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).using(chosen_database(request))

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        # Django's own search splits at spaces and ignores case, and then no index can serve it.
        term = search_term.strip()
        return (queryset.filter(aggregate_id=term) if term and self.search_fields else queryset), False

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        alias, _, pk = object_id.rpartition(".")
        if alias not in databases() or not pk.isdecimal():
            return None
        return self.model._default_manager.using(alias).filter(pk=pk).first()

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return _ChangeList

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        title = f"{str(self.opts.verbose_name_plural).capitalize()} in {chosen_database(request)}"
        return super().changelist_view(request, {"title": title, **(extra_context or {})})

    def database_for(self, request: HttpRequest, object_id: str | None) -> str:
        alias = (object_id or "").rpartition(".")[0]
        return alias if alias in databases() else chosen_database(request)

    def other_lists(self) -> list[tuple[str, str]]:
        return [(alias, list_url(self.model, alias)) for alias in databases()]

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        row, allowed = context["original"], self.get_actions(request)
        offered = [name for name in self.actions_for(row) if name in allowed]
        context |= {
            "address": address(row),
            "list_url": list_url(self.model, row._state.db, q=getattr(row, "aggregate_id", "")),
            "buttons": [(name, getattr(self, name).short_description) for name in offered],
        }
        return super().render_change_form(request, context, *args, **kwargs)
