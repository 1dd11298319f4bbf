from django.urls import re_path

from orders.api import Orders
from orders.streams.api import History

urlpatterns = [
    re_path(r"^orders/?$", Orders.as_view({"get": "list", "post": "create"})),
    re_path(r"^orders/(?P<id>[^/]+)/?$", Orders.as_view({"get": "retrieve"})),
    re_path(r"^orders/(?P<id>[^/]+)/cancel/?$", Orders.as_view({"post": "cancel"})),
    re_path(r"^orders/(?P<id>[^/]+)/events/?$", History.as_view({"get": "events"})),
    re_path(r"^orders/(?P<id>[^/]+)/stream/?$", History.as_view({"get": "stream"})),
]
