"""The real settings, and one more app, which sets the traps."""

from config.settings import *  # noqa: F403
from config.settings import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "stack.chaos"]
