"""What Debezium reports about the table of products. It is JSON and never leaves this service, so it is no contract."""

from dataclasses import dataclass

from outbox import Event


@dataclass(frozen=True)
class ProductRow:
    sku: str
    version: int


@dataclass(frozen=True)
class ProductRowChanged(Event, aggregate="product_row", key="row_key"):
    """Debezium saw a product's row change, whoever changed it.

    An INSERT has no `before` and a DELETE no `after`. Debezium makes the key, so it is not a field.
    """

    before: ProductRow | None
    after: ProductRow | None
