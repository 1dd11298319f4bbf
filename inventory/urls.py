from django.urls import re_path

from inventory import api

urlpatterns = [
    re_path(r"^products/?$", api.ProductList.as_view(), name="products"),
    re_path(r"^products/(?P<sku>.+?)/?$", api.ProductDetail.as_view(), name="product"),
]
