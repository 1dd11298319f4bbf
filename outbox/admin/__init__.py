from outbox.admin import events  # noqa: F401
from outbox.admin.paging import BoundedPaginator

__all__ = ["BoundedPaginator"]
