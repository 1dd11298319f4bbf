from decimal import Decimal
from typing import Any

from rest_framework import serializers

from contracts.limits import MAX_AMOUNT, MAX_SKU_LENGTH
from inventory.models import MAX_NAME_LENGTH, MAX_ON_HAND, validate_sku


class SkuSerializer(serializers.Serializer[Any]):
    sku = serializers.CharField(max_length=MAX_SKU_LENGTH, validators=[validate_sku])


class ProductWriteSerializer(serializers.Serializer[Any]):
    name = serializers.CharField(max_length=MAX_NAME_LENGTH)
    price = serializers.DecimalField(max_digits=8, decimal_places=2, min_value=Decimal(0), max_value=MAX_AMOUNT)
    on_hand = serializers.IntegerField(min_value=0, max_value=MAX_ON_HAND, help_text="Includes what is reserved.")


class ProductSerializer(ProductWriteSerializer):
    """A product and its stock."""

    # Without its validator, whose pattern says what a SKU is not, and which the document would give as what it is.
    sku = serializers.CharField(max_length=MAX_SKU_LENGTH)
    available = serializers.IntegerField(help_text="What is on hand and not reserved.")
    version = serializers.IntegerField(help_text="Rises with every change. In quotes, it is the ETag.")
