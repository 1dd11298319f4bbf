from typing import Any
from uuid import UUID

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from access import may
from payments import services
from payments.models import Payment, Status


class PaymentSerializer(serializers.Serializer[dict[str, Any]]):
    order_id = serializers.UUIDField()
    status = serializers.ChoiceField(Status.choices)
    amount = serializers.DecimalField(max_digits=8, decimal_places=2)


class PaymentView(APIView):
    @extend_schema(
        operation_id="get_payment",
        summary="Get an order's payment",
        parameters=[OpenApiParameter("order_id", UUID, OpenApiParameter.PATH)],
        responses=PaymentSerializer,
    )
    def get(self, request: Request, order_id: str) -> Response:
        """The payment appears a moment after its order is placed, and is a 404 until then."""
        try:
            key = UUID(order_id)
        except ValueError:
            raise NotFound from None
        payment = services.describe(key)
        if payment is None or not (payment["customer_id"] == request.user.pk or may(request.user, "view", Payment)):
            raise NotFound
        return Response(PaymentSerializer(payment).data)
