import os

from django.apps import AppConfig

from stack.chaos import points, sabotage, traps


class Chaos(AppConfig):
    name = "stack.chaos"

    def ready(self) -> None:
        if chosen := os.environ.get(sabotage.VARIABLE):
            sabotage.SABOTAGES[chosen].apply()
        traps.install(points.POINTS)
