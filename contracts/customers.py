from dataclasses import dataclass
from uuid import UUID

from outbox import Event


@dataclass(frozen=True, kw_only=True)
class EndedOrder:
    order_id: UUID
    was_confirmed: bool
    was_shipped: bool


@dataclass(frozen=True, kw_only=True)
class CustomerErased(Event, aggregate="customer", key="customer_id", owner="orders"):
    """Each service removes whatever names or locates the customer of these orders. There may be several such events."""

    customer_id: int
    orders: tuple[EndedOrder, ...]

    @property
    def order_ids(self) -> list[UUID]:
        return [order.order_id for order in self.orders]
