from django.contrib.auth.views import LogoutView
from django.urls import path, re_path

from shop.views import Shop

urlpatterns = [
    path("", Shop.as_view(), name="shop"),
    re_path(r"^sign-out/?$", LogoutView.as_view(next_page="shop"), name="sign-out"),
]
