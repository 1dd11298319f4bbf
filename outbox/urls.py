"""The probes and metrics of a web process. Admin gets its pages without these."""

from django.urls import re_path

from outbox.monitoring import views

app_name = "outbox"

urlpatterns = [
    re_path(r"^healthz/?$", views.alive, name="healthz"),
    re_path(r"^livez/?$", views.alive, name="livez"),
    re_path(r"^readyz/?$", views.ready, name="readyz"),
    re_path(r"^metrics/?$", views.metrics, name="metrics"),
]
