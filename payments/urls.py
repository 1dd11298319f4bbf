from django.urls import re_path

from payments.api import PaymentView

urlpatterns = [re_path(r"^payments/(?P<order_id>[^/]+)/?$", PaymentView.as_view(), name="payment")]
