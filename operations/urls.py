from django.contrib import admin
from django.urls import path

from operations import views
from outbox.admin import pages

app_name = "operations"

urlpatterns = [
    path("overview/", admin.site.admin_view(pages.overview), name="overview"),
    path("flows/", admin.site.admin_view(pages.flow_map), name="flows"),
    path("timeline/<path:order_id>/", admin.site.admin_view(views.timeline), name="timeline"),
]
