"""Filters that know their choices, where Django's own would scan the table for them."""

from collections.abc import Iterable, Iterator
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.db.models import QuerySet
from django.http import HttpRequest

from outbox.db.aliases import databases
from outbox.inbox import consumers


def chosen_database(request: HttpRequest) -> str:
    alias = request.GET.get("database", "")
    return alias if alias in databases() else databases()[0]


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


class ColumnFilter(admin.SimpleListFilter):
    """Matches the column `parameter_name` exactly."""

    def offered(self, request: HttpRequest) -> Iterable[str]:
        raise NotImplementedError

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        # Django ignores a filter that has no choices, and an action on "all" would then take the whole table.
        return [(name, name) for name in sorted(filter(None, {*self.offered(request), self.value()}))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if "\0" in (value := self.value() or ""):
            raise IncorrectLookupParameters
        return queryset.filter(**{str(self.parameter_name): value}) if value else queryset


class ConsumerFilter(ColumnFilter):
    title = parameter_name = "consumer"

    def offered(self, request: HttpRequest) -> Iterable[str]:
        return (name for name, consumer in consumers.registry.items() if consumer.using == chosen_database(request))


class ErrorFilter(ColumnFilter):
    title = "error"
    parameter_name = "error_kind"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        self._newest = model_admin.model.objects.using(chosen_database(request)).order_by("-pk")
        return super().lookups(request, model_admin)

    def offered(self, request: HttpRequest) -> Iterable[str]:
        return list(dict.fromkeys(self._newest.values_list("error_kind", flat=True)[:1000]))[:10]
