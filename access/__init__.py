"""Admin's rules and history, for the API's routes that do what an admin page does."""

from typing import Any

from django.contrib.admin.models import ADDITION, CHANGE, LogEntry
from django.contrib.auth import get_permission_codename
from django.db.models import Model


def may(user: Any, action: str, model: type[Model]) -> bool:
    """Whether admin would let them view, add or change such rows. Whoever may change may also view."""
    meta, actions = model._meta, ("view", "change") if action == "view" else (action,)
    return user.is_staff and any(
        user.has_perm(f"{meta.app_label}.{get_permission_codename(it, meta)}") for it in actions
    )


def log(user: Any, row: Model, message: str, *, added: bool = False) -> None:
    LogEntry.objects.log_actions(user.pk, [row], ADDITION if added else CHANGE, message)
