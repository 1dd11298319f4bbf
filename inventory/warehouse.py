"""What the warehouse writes to its topic. Another team owns it, so it is not among our contracts."""

from dataclasses import dataclass

from contracts.limits import MAX_SKU_LENGTH
from inventory.models import MAX_DELIVERY_ID_LENGTH, MAX_ON_HAND

TOPIC = "warehouse.stock-received"


@dataclass
class StockReceived:
    """Goods have arrived at the warehouse."""

    delivery_id: str | int
    sku: str | int
    quantity: int

    def __post_init__(self) -> None:
        # Here and not in the handler: `unique=` then compares clean ids, and a record that is refused does not use up
        # its id, so the warehouse can correct it.
        self.delivery_id = _identifier("delivery_id", self.delivery_id, MAX_DELIVERY_ID_LENGTH)
        self.sku = _identifier("sku", self.sku, MAX_SKU_LENGTH)
        if not 1 <= self.quantity <= MAX_ON_HAND:
            raise ValueError(f"quantity must be positive and at most {MAX_ON_HAND}, and is {self.quantity}")


def _identifier(field: str, value: str | int, max_length: int) -> str:
    if not (text := str(value).strip()):
        raise ValueError(f"{field} is empty")
    if len(text) > max_length:
        raise ValueError(f"{field} has {len(text)} characters, and the limit is {max_length}")
    if "\0" in text:
        raise ValueError(f"{field} holds a NUL character")
    return text
