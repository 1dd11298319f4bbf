"""Multiplies a shop's finished orders, with all that its five databases keep about them."""

from benchmarks.shop import Shop

# The columns that hold an id, which each copy replaces with one of its own.
_LIBRARY = {
    "outbox_event": ("id", "aggregate_id"),
    "outbox_counter": ("aggregate_id",),
    "outbox_progress": ("aggregate_id",),
    "outbox_processedevent": ("event_id",),
    "outbox_job": ("id", "key", "causation_id"),
}
_SERVICES: dict[str, dict[str, tuple[str, ...]]] = {
    "orders": {"orders_order": ("id",)},
    "payments": {"payments_payment": ("order_id", "intent_id")},
    "inventory": {"inventory_reservation": ("order_id",)},
    "shipping": {"shipping_shipment": ("order_id",)},
    "notifications": {"notifications_mail": ("order_id",)},
}
_COLUMNS = """
    SELECT column_name, data_type FROM information_schema.columns
    WHERE table_name = %s AND is_identity = 'NO' AND is_generated = 'NEVER'
"""
_LINES = """
    INSERT INTO inventory_reservationline (reservation_id, product_id, quantity)
    SELECT reservation.id, product_id, 1
    FROM inventory_reservation reservation, (SELECT DISTINCT product_id FROM inventory_reservationline) ordered
    WHERE NOT EXISTS (SELECT FROM inventory_reservationline WHERE reservation_id = reservation.id)
"""


def multiply(shop: Shop, times: int) -> None:
    for service, tables in _SERVICES.items():
        database = shop.database(service)
        for table, ids in (_LIBRARY | tables).items():
            columns = dict(shop.ask(service, _COLUMNS, table))
            values = (
                f'md5("{name}"::text || copy)::uuid::{kind}' if name in ids else f'"{name}"'
                for name, kind in columns.items()
            )
            names = ", ".join(f'"{name}"' for name in columns)
            copies = f"SELECT {', '.join(values)} FROM {table}, generate_series(2, {times}) copy"
            database.execute(f"INSERT INTO {table} ({names}) {copies}")
        if service == "inventory":
            database.execute(_LINES)
        database.execute("VACUUM ANALYZE")  # Or PostgreSQL's own would fall into a run.
    shop.database("orders").execute("CHECKPOINT")
