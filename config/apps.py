import logging
from importlib import import_module

import django_stubs_ext
from django.apps import AppConfig

from config import telemetry

# This is the first app, so these run before any other is imported. In the settings they would slow every health check.
django_stubs_ext.monkeypatch()  # Lets annotations such as ModelAdmin[Order] run.
telemetry.import_redis_without_the_sdk()


class ProjectConfig(AppConfig):
    name = "config"

    def ready(self) -> None:
        # Consumers and the web process send tasks too, and without this they would send them to Celery's default app.
        import_module("config.celery").app.set_default()
        logging.captureWarnings(True)  # Or they would be plain text among the JSON.
        telemetry.start()
