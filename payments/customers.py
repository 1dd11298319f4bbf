"""Each customer's id at the gateway, and the cards that they have saved there."""

from django.utils.crypto import salted_hmac

from payments.models import Customer
from payments.stripe_client import TryAgain, calling


def id_at_gateway(customer_id: int) -> str:
    """The gateway makes one the first time."""
    if known := Customer.objects.filter(pk=customer_id).first():
        return known.gateway_id
    try:
        made = _create(customer_id, key=_reference(customer_id))
    except TryAgain as error:
        if not error.key_is_spent:
            raise
        made = _create(customer_id, key=None)
    return Customer.objects.get_or_create(pk=customer_id, defaults={"gateway_id": made})[0].gateway_id


def save_card(customer_id: int, payment_method: str) -> str:
    """Make the card this customer's alone, and usable more than once. Return the id to pay with."""
    customer = id_at_gateway(customer_id)
    with calling("attach") as client:
        return client.v1.payment_methods.attach(payment_method, {"customer": customer}).id


def relink() -> int:
    """Find the ids that a restore has lost. Return how many there were."""
    with calling("list customers", can_decline=False) as client:
        listed = client.v1.customers.list({"limit": 100}).auto_paging_iter()
        # Newest first, so the oldest is kept. It is the one with the saved cards.
        ours = {
            int(number): it.id
            for it in listed
            if (number := getattr(it.metadata, "customer_id", "")).isdecimal()
            and getattr(it.metadata, "reference", "") == _reference(int(number))
        }
    known = set(Customer.objects.values_list("pk", flat=True))
    lost = [Customer(pk=number, gateway_id=ours[number]) for number in ours.keys() - known]
    return len(Customer.objects.bulk_create(lost, ignore_conflicts=True))


def _create(customer_id: int, key: str | None) -> str:
    metadata = {"customer_id": str(customer_id), "reference": _reference(customer_id)}
    with calling("create customer", can_decline=False) as client:
        return client.v1.customers.create({"metadata": metadata}, {"idempotency_key": key}).id


def _reference(customer_id: int) -> str:
    """Two deployments may share a gateway account, and each has a customer 1."""
    return salted_hmac("payments.customer", str(customer_id), algorithm="sha256").hexdigest()[:32]
