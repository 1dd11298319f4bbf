from django.conf import settings

from intents.worker import Worker
from payments.models import Payment

worker = Worker(
    Payment, using="payments", task="payments.tasks.settle", timeout=lambda: settings.STRIPE_TIMEOUT, about="order_id"
)
