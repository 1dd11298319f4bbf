"""Each customer's id at the gateway, and the cards that they have saved there."""

from collections import defaultdict
from contextlib import suppress

from django.utils.crypto import salted_hmac

from payments.models import Customer
from payments.stripe_client import TryAgain, calling


def id_at_gateway(customer_id: int) -> str:
    """The gateway makes one the first time."""
    with suppress(Customer.DoesNotExist):
        return Customer.objects.get(pk=customer_id).gateway_id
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


def relink() -> dict[int, list[str]]:
    """Find the ids that a restore has lost. Return those customers whose saved cards may be under another of theirs."""
    theirs = defaultdict(list)
    with calling("list customers", can_decline=False) as client:
        for it in client.v1.customers.list({"limit": 100}).auto_paging_iter():
            number = getattr(it.metadata, "customer_id", "")
            if number.isdecimal() and getattr(it.metadata, "reference", "") == _reference(int(number)):
                theirs[int(number)].append(it.id)
    known = dict(Customer.objects.values_list("pk", "gateway_id"))
    lost = [Customer(pk=number, gateway_id=theirs[number][-1]) for number in theirs.keys() - known.keys()]
    Customer.objects.bulk_create(lost, ignore_conflicts=True)
    return {number: ids for number, ids in theirs.items() if len(ids) > 1 and known.get(number) != ids[-1]}


def _create(customer_id: int, key: str | None) -> str:
    metadata = {"customer_id": str(customer_id), "reference": _reference(customer_id)}
    with calling("create customer", can_decline=False) as client:
        return client.v1.customers.create({"metadata": metadata}, {"idempotency_key": key}).id


def _reference(customer_id: int) -> str:
    """Two deployments may share a gateway account, and each has a customer 1."""
    return salted_hmac("payments.customer", str(customer_id), algorithm="sha256").hexdigest()[:32]
