from typing import Any
from uuid import UUID

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from outbox.admin import BoundedPaginator, NamesOutages


class ProgressFilter(admin.SimpleListFilter):
    title = parameter_name = "progress"

    def lookups(self, *_: Any) -> list[tuple[str, str]]:
        return [("unsettled", "Unsettled"), ("retrying", "Retrying after an error")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        match self.value():
            case "unsettled":
                return queryset.filter(due_at__isnull=False)
            case "retrying":
                return queryset.filter(due_at__isnull=False, failures__gt=0)
        return queryset


class IntentAdmin(NamesOutages):
    """Read-only, because an edit would change nothing outside. Its one search field is an indexed UUID."""

    paginator = BoundedPaginator
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        # Django's own search compares as text, which no index serves.
        if not (term := search_term.strip()):
            return queryset, False
        try:
            return queryset.filter(**{self.search_fields[0]: UUID(term)}), False
        except ValueError:
            return queryset.none(), False

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
