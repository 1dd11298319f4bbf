"""Takes the gateway's webhooks. All that one does is to have its payment reviewed."""

from typing import Annotated

import msgspec
import stripe
from django.conf import settings
from rest_framework.exceptions import APIException, ParseError
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from outbox import atomic
from payments.models import Payment, Status, WebhookEvent
from payments.reviews import review

HOLD_ENDED = "payment_intent.canceled"
TYPES = (HOLD_ENDED, "charge.dispute.", "charge.refund.updated", "refund.failed", "refund.updated")

Text = Annotated[str, msgspec.Meta(max_length=255, pattern=r"^[^\x00]*$")]


class _Subject(msgspec.Struct):
    id: Text | None = None
    payment_intent: Text | None = None


class _Data(msgspec.Struct):
    object: _Subject


class _Event(msgspec.Struct):
    id: Text
    type: Text
    data: _Data


class NotConfigured(APIException):
    status_code = 503  # Stripe goes on sending the event for three days.
    default_code = "webhooks_not_configured"
    default_detail = "Set STRIPE_WEBHOOK_SECRET."


class StripeWebhook(APIView):
    authentication_classes = permission_classes = throttle_classes = ()
    schema = None

    def post(self, request: Request) -> Response:
        event = _verified(request.body, request.headers.get("Stripe-Signature", ""))
        subject = event.data.object
        intent_id = subject.id if event.type == HOLD_ENDED else subject.payment_intent
        if not (intent_id and event.type.startswith(TYPES)):
            return Response({"result": "ignored"})
        return Response({"result": _receive(event, intent_id)})


def _verified(body: bytes, signature: str) -> _Event:
    if not (secret := settings.STRIPE_WEBHOOK_SECRET):
        raise NotConfigured
    try:
        stripe.WebhookSignature.verify_header(body.decode(), signature, secret, stripe.Webhook.DEFAULT_TOLERANCE)
    except (stripe.SignatureVerificationError, UnicodeError, TypeError):
        raise ParseError("Stripe-Signature is wrong, or over five minutes old.", "invalid_signature") from None
    try:
        return msgspec.json.decode(body, type=_Event)
    except msgspec.DecodeError as error:
        raise ParseError(f"This is no event: {error}") from None


@atomic("payments")
def _receive(event: _Event, intent_id: str) -> str:
    payment = Payment.objects.filter(intent_id=intent_id).first()
    if event.type == HOLD_ENDED and payment and payment.status == Status.VOIDED:
        return "ignored"  # We ended it ourselves.
    fields = {"type": event.type, "intent_id": intent_id, "order_id": payment.order_id if payment else None}
    if not WebhookEvent.objects.get_or_create(id=event.id, defaults=fields)[1]:
        return "repeated"
    if payment:
        review.enqueue(payment.order_id, key=payment.order_id)
    return "accepted"
