from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView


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
