"""Limits that every service can rely on. Together they keep the largest order inside one Kafka record."""

from decimal import Decimal

MAX_LINES = 2_000
MAX_NAMED_ITEMS = 100  # In an event that has the products' names.
MAX_QUANTITY = 1_000_000
MAX_SKU_LENGTH = 64
MAX_AMOUNT = Decimal("999999.99")
MIN_CHARGE = Decimal("0.50")  # Stripe refuses less.
