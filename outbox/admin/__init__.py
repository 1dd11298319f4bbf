from outbox.admin.paging import BoundedPaginator

__all__ = ["BoundedPaginator"]
