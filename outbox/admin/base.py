"""A read-only admin for a table that exists in several databases."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from outbox.admin.paging import BoundedPaginator
from outbox.conf import databases


def chosen_database(request: HttpRequest) -> str:
    alias = request.GET.get("database", "")
    return alias if alias in databases() else databases()[0]


def url_of(row: Model) -> str:
    """The row's page. Its database is part of the address, since every database numbers its rows from 1."""
    return reverse(f"admin:outbox_{row._meta.model_name}_change", args=[f"{row._state.db}.{row.pk}"])


def block(text: str) -> SafeString:
    return format_html(
        '<pre style="margin: 0; padding: 0; white-space: pre-wrap; overflow-wrap: anywhere">{}</pre>', text
    )


def table(pairs: Any) -> SafeString:
    return format_html("<table>{}</table>", format_html_join("", "<tr><th>{}</th><td>{}</td></tr>", pairs))


class DatabaseFilter(admin.SimpleListFilter):
    title = parameter_name = "database"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        self._chosen = chosen_database(request)
        return [(alias, alias) for alias in databases()]

    def value(self) -> str:
        return self._chosen

    def choices(self, changelist: ChangeList) -> Iterator[Any]:
        yield from list(super().choices(changelist))[1:]  # There is no "All": a query reads one database.

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset  # The admin's get_queryset has already chosen.


class _ChangeList(ChangeList):
    def url_for_result(self, result: Model) -> str:
        return url_of(result)


class PerDatabaseAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    paginator = BoundedPaginator
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    ordering = ["-pk"]
    sortable_by = ()  # No other order has an index.

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).using(chosen_database(request))

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        # Django's own search splits at spaces and ignores case, and then no index can serve it.
        term = search_term.strip()
        return (queryset.filter(aggregate_id=term) if term else queryset), False

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        alias, _, pk = object_id.rpartition(".")
        if alias not in databases() or not pk.isdecimal():
            return None
        return self.model._default_manager.using(alias).filter(pk=pk).first()

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return _ChangeList

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> Any:
        title = f"{str(self.opts.verbose_name_plural).capitalize()} in {chosen_database(request)}"
        return super().changelist_view(request, {"title": title, **(extra_context or {})})

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
