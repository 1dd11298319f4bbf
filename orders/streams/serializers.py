from typing import Any

from rest_framework import serializers

from orders.history import TYPES, Transition
from orders.models import CancelReason, Status


class StepSerializer(serializers.Serializer[Transition]):
    """One event of an order."""

    sequence = serializers.IntegerField(help_text="Counts from 1, without gaps.")
    type = serializers.ChoiceField(list(TYPES.values()))
    status = serializers.ChoiceField(Status.values, help_text="The order's status after this event.")
    time = serializers.DateTimeField()
    cancel_reason = serializers.ChoiceField(CancelReason.values, allow_null=True)


class HistorySerializer(serializers.Serializer[Any]):
    results = StepSerializer(many=True)
