from django.db import models
from django.db.models import Q


class DurableIntent(models.Model):
    """A row for which an outside call is owed for as long as it has a `due_at`."""

    cause = models.TextField(blank=True, help_text="The message that last asked for work.")
    due_at = models.DateTimeField(null=True, blank=True, help_text="When a worker may next take it; empty if settled.")
    lease = models.UUIDField(null=True, blank=True, help_text="Names the one attempt that may record a result.")
    swept_at = models.DateTimeField(null=True, blank=True, help_text="When the sweeper last sent a task for it.")
    failures = models.PositiveIntegerField(default=0, help_text="Attempts in a row that settled nothing.")
    last_error = models.TextField(blank=True)

    class Meta:
        abstract = True
        indexes = [models.Index(name="%(class)s_due", fields=["due_at"], condition=Q(due_at__isnull=False))]
