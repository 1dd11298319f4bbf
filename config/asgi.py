import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
django.setup(set_prefix=False)

from config.api.body_limit import limit_bodies  # noqa: E402 - It needs Django to be set up.
from config.api.one_thread import Handler  # noqa: E402
from config.request_traces import trace_requests  # noqa: E402

application = trace_requests(limit_bodies(Handler()))
