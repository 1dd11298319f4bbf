from typing import Any

from django.db.models import Model

from config.services import SERVICES


class ServiceRouter:
    """Keeps each service's tables in its own database, beside its own copy of the outbox's."""

    def db_for_read(self, model: type[Model], **hints: Any) -> str | None:
        app = model._meta.app_label
        return app if app in SERVICES else None

    db_for_write = db_for_read

    def allow_migrate(self, db: str, app_label: str, **hints: Any) -> bool:
        if app_label == "outbox":
            return db in SERVICES
        return db == (app_label if app_label in SERVICES else "default")
