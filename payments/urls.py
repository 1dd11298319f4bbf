from django.urls import re_path

from payments.api import CardsView, PaymentView
from payments.webhooks import StripeWebhook

urlpatterns = [
    re_path(r"^payments/(?P<order_id>[^/]+)/?$", PaymentView.as_view(), name="payment"),
    re_path(r"^cards/?$", CardsView.as_view(), name="cards"),
    re_path(r"^webhooks/stripe/?$", StripeWebhook.as_view()),
]
