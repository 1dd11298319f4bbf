from outbox.admin import events, missed, parked  # noqa: F401
from outbox.admin.outages import NamesOutages
from outbox.admin.paging import BoundedPaginator

__all__ = ["BoundedPaginator", "NamesOutages"]
