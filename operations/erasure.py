"""The parts of erasing a customer that belong to no one service: what stands in the way, and their account."""

import re

from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from rest_framework.authtoken.models import Token

from inventory.models import Reservation
from orders.models import FINAL, Order
from payments.models import HOLDS_NOTHING, Payment
from payments.models import Status as PaymentStatus

ERASED = "(erased)"


def open_orders(customer: User) -> list[str]:
    """An order that has ended is still open while its stock or its money has yet to follow."""
    orders = dict(Order.objects.filter(customer_id=customer.pk).values_list("id", "status"))
    answered = Reservation.objects.filter(order_id__in=orders).exclude(status=Reservation.Status.RESERVED)
    settled = Payment.objects.filter(Q(status__in=HOLDS_NOTHING) | Q(status=PaymentStatus.CAPTURED, wanted="captured"))
    done = {
        "stock": set(answered.values_list("order_id", flat=True)),
        "payment": set(settled.filter(pk__in=orders).values_list("pk", flat=True)),
    }
    found = []
    for id, status in orders.items():
        if status not in FINAL:
            found.append(f"{id} is {status}")
        elif owed := [what for what, ids in done.items() if id not in ids]:
            found.append(f"{id} is {status}, and waits for its {' and '.join(owed)} to follow")
    return found


@transaction.atomic
def erase_account(customer: User) -> None:
    """The row stays, without a name, since orders and admin's history refer to its number."""
    of_the_account = Q(content_type__app_label="authtoken") | Q(
        content_type__app_label="auth", content_type__model="user"
    )
    LogEntry.objects.filter(of_the_account, object_id=str(customer.pk)).update(object_repr=ERASED)
    if customer.email:
        address = rf"(?<![\w.+-]){re.escape(customer.email)}(?![\w-])"
        LogEntry.objects.filter(object_repr__iregex=address).update(object_repr=ERASED)
        LogEntry.objects.filter(change_message__iregex=address).update(change_message=ERASED)
    Token.objects.filter(user=customer).delete()
    customer.username = f"erased:{customer.pk}"  # No valid name has a colon.
    customer.email = customer.first_name = customer.last_name = ""
    customer.is_active, customer.last_login = False, None
    customer.set_unusable_password()  # Which also ends their sessions.
    customer.save()
