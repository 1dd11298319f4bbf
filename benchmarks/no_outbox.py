"""The shop's web application, with `publish` taken out of checkout. Its orders go nowhere."""

from pkgutil import resolve_name
from uuid import UUID

from config.asgi import application
from outbox.publishing.writing import Published

__all__ = ["application"]

resolve_name("orders.checkout").publish = lambda event, using: Published(UUID(int=0), 1)
