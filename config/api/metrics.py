from typing import Any

from django.http import HttpResponse
from rest_framework.permissions import IsAdminUser
from rest_framework.request import Request
from rest_framework.views import APIView

from outbox.monitoring import metrics_response


class Metrics(APIView):
    permission_classes = (IsAdminUser,)
    schema = None

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force=True)  # A scraper need not accept JSON.

    def get(self, request: Request) -> HttpResponse:
        return metrics_response()
