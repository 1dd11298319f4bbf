"""What a deployment consists of. Importable without Django."""

# Each name is a Django app, a database alias and a Celery queue.
SERVICES = ("orders", "payments", "inventory", "shipping", "notifications")

# Each name is an argument to `manage.py run_consumer`.
CONSUMERS = (*SERVICES, "payments-cache", "inventory-cache", "inventory-warehouse")
