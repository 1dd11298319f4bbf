from django.contrib import admin
from django.urls import path

from operations import views

app_name = "operations"

urlpatterns = [
    path("overview/", admin.site.admin_view(views.overview), name="overview"),
    path("flows/", admin.site.admin_view(views.flows), name="flows"),
    path("timeline/<order_id>/", admin.site.admin_view(views.timeline), name="timeline"),
]
