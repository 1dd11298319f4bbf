"""The shop's real settings, with databases, keys and topics that belong to this test run alone."""

from config.settings import *  # noqa: F403
from config.settings import CACHES, CELERY_BROKER_TRANSPORT_OPTIONS, DATABASES, OUTBOX
from tests.support import run

run.use_own_databases(DATABASES)
CACHES["default"]["KEY_PREFIX"] = run.NAME
CELERY_BROKER_TRANSPORT_OPTIONS["global_keyprefix"] = f"{run.NAME}:"
OUTBOX |= run.outbox_options()
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ALLOWED_HOSTS = ["*"]
