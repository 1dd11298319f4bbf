from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest


class ProgressFilter(admin.SimpleListFilter):
    title = parameter_name = "progress"

    def lookups(self, *_: Any) -> list[tuple[str, str]]:
        return [("unsettled", "Unsettled"), ("retrying", "Retrying after an error")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        match self.value():
            case "unsettled":
                return queryset.filter(due_at__isnull=False)
            case "retrying":
                of_a_job = Q(job_error__isnull=False) if "job_error" in queryset.query.annotations else Q()
                return queryset.filter(Q(failures__gt=0) | of_a_job, due_at__isnull=False)
        return queryset
