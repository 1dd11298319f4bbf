from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from config.api.problems import DatabaseUnavailable
from outbox.monitoring import unreachable_databases


class Liveness(APIView):
    authentication_classes = ()
    permission_classes = ()

    @extend_schema(
        summary="Check that the web process is alive",
        responses=inline_serializer("Health", {"status": serializers.CharField()}),
    )
    def get(self, request: Request) -> Response:
        """Touches no other server: restarting this process would not cure their outage."""
        return Response({"status": "ok"})


class Readiness(APIView):
    authentication_classes = ()
    permission_classes = ()

    @extend_schema(
        summary="Check that the web process can reach its databases",
        responses=inline_serializer("Readiness", {"status": serializers.CharField()}),
    )
    def get(self, request: Request) -> Response:
        """Asks neither Kafka nor Redis: orders are taken and read without them."""
        if down := unreachable_databases():
            raise DatabaseUnavailable(f"These databases do not answer: {', '.join(down)}.")
        return Response({"status": "ok"})
