from django.contrib import admin
from django.urls import include, path

admin.site.site_header = admin.site.site_title = "Orderbox"

urlpatterns = [
    path("admin/", admin.site.urls),
    path("", include("config.api.urls")),
    path("", include("orders.urls")),
    path("", include("inventory.urls")),
    path("", include("payments.urls")),
]
