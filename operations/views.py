from django.contrib.auth.decorators import permission_required
from django.http import HttpRequest, HttpResponse

from orders.models import Order
from outbox.admin import pages
from outbox.db.probes import Probe
from outbox.monitoring import pasted


@permission_required("orders.view_order", raise_exception=True)
def timeline(request: HttpRequest, order_id: str) -> HttpResponse:
    """The outbox's page, under the order's state."""
    if not (order := Probe(_only_order, order_id).value):
        return pages.timeline(request, order_id, "operations/timeline.html")
    context = {"title": f"Timeline of order {order.pk}", "order": order, "exists": True}
    return pages.timeline(request, str(order.pk), "operations/timeline.html", **context)


def _only_order(text: str) -> Order | None:
    found = Order.objects.filter(pasted.best(Order.objects.all(), ["id"], text))[:2]
    return found[0] if len(found) == 1 else None
