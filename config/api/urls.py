from django.urls import re_path
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerView

from config.api.health import Liveness, Readiness
from config.api.metrics import Metrics

urlpatterns = [
    re_path(r"^docs/?$", SpectacularSwaggerView.as_view(url_name="openapi"), name="docs"),
    re_path(r"^openapi\.json/?$", SpectacularJSONAPIView.as_view(), name="openapi"),
    re_path(r"^healthz/?$", Liveness.as_view()),
    re_path(r"^livez/?$", Liveness.as_view(schema=None)),
    re_path(r"^readyz/?$", Readiness.as_view()),
    re_path(r"^metrics/?$", Metrics.as_view()),
]
