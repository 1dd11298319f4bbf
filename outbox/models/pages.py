"""These have no table. Each gives a page its place on admin's index."""

from outbox.models.events import OutboxEvent


class Overview(OutboxEvent):
    class Meta:
        proxy = True
        verbose_name_plural = "overview"
        default_permissions = ()


class Timeline(OutboxEvent):
    class Meta:
        proxy = True
        verbose_name_plural = "timeline"
        default_permissions = ()


class FlowMap(OutboxEvent):
    class Meta:
        proxy = True
        verbose_name_plural = "flow map"
        default_permissions = ()
