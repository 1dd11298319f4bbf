import os

from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")

_django = get_asgi_application()

from config.api.body_limit import limit_bodies  # noqa: E402 - It needs Django to be set up.
from config.request_traces import trace_requests  # noqa: E402

application = trace_requests(limit_bodies(_django))
