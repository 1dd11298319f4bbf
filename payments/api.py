import logging
from typing import Any, cast
from uuid import UUID

from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema
from rest_framework import serializers
from rest_framework.exceptions import APIException, NotFound, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from access import may
from payments import customers, services
from payments.models import Payment, Status
from payments.stripe_client import Declined, TryAgain

logger = logging.getLogger(__name__)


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


class CardSerializer(serializers.Serializer[dict[str, Any]]):
    payment_method = serializers.RegexField(
        r"^[A-Za-z][A-Za-z0-9_-]*$",
        max_length=255,
        error_messages={"invalid": "Send the id of a payment method, such as pm_card_visa, never a card number."},
    )


class GatewayUnavailable(APIException):
    status_code = 503
    default_code = "gateway_unavailable"
    default_detail = "The payment gateway does not answer. Try again."
    wait = 2


class CardsView(APIView):
    @extend_schema(
        operation_id="save_card",
        summary="Save a card",
        request=CardSerializer,
        responses={
            201: OpenApiResponse(CardSerializer, "The id to pay with."),
            400: OpenApiResponse(description="`card_refused`, or a bad field."),
            503: OpenApiResponse(description="`gateway_unavailable` or `database_unavailable`: try again."),
        },
    )
    def post(self, request: Request) -> Response:
        """A card that is not saved pays for one order. A saved one pays for many, and only for this customer's."""
        body = CardSerializer(data=request.data)
        body.is_valid(raise_exception=True)
        try:
            saved = customers.save_card(cast(int, request.user.pk), body.validated_data["payment_method"])
        except Declined:
            why = "The card is unknown, declined, already used without being saved, or another customer's."
            raise ValidationError({"payment_method": why}, "card_refused") from None
        except TryAgain as error:
            logger.warning("A card could not be saved: %s", error)
            raise GatewayUnavailable from None
        return Response({"payment_method": saved}, status=201)
