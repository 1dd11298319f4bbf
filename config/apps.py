from importlib import import_module

from django.apps import AppConfig

from config import telemetry

telemetry.import_redis_without_the_sdk()  # This is the first app, so no other has imported it yet.


class ProjectConfig(AppConfig):
    name = "config"

    def ready(self) -> None:
        # Consumers and the web process send tasks too, and without this they would send them to Celery's default app.
        import_module("config.celery").app.set_default()
        telemetry.start()
