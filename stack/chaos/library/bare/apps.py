import os

from django.apps import AppConfig

from stack.chaos import traps
from stack.chaos.library.bare import points, sabotage


class Bare(AppConfig):
    name = "stack.chaos.library.bare"

    def ready(self) -> None:
        if chosen := os.environ.get(sabotage.VARIABLE):
            sabotage.SABOTAGES[chosen].apply()
        traps.install(points.POINTS)
