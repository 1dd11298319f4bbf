"""The real settings, with databases, keys and topics that belong to this test run alone."""

import json
import os
import uuid

from config.settings import *  # noqa: F403
from config.settings import CACHES, CELERY_BROKER_TRANSPORT_OPTIONS, DATABASES, OUTBOX

# A process that a test spawns inherits the run's name, and so shares its data.
SPAWNED = "ORDERBOX_TEST_RUN" in os.environ
RUN = os.environ.setdefault("ORDERBOX_TEST_RUN", f"t{uuid.uuid4().hex[:8]}")

for alias, config in DATABASES.items():
    config["TEST"] = {"NAME": f"{RUN}_{alias}", "DEPENDENCIES": []}
    if SPAWNED:
        config["NAME"] = config["TEST"]["NAME"]

CACHES["default"]["KEY_PREFIX"] = RUN
CELERY_BROKER_TRANSPORT_OPTIONS["global_keyprefix"] = f"{RUN}:"
OUTBOX |= {"TOPIC_PREFIX": f"{RUN}.", "GROUP_PREFIX": f"{RUN}.", **json.loads(os.environ.get("TEST_OUTBOX", "{}"))}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ALLOWED_HOSTS = ["*"]
