from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

# A second line of defence: even text that became markup could run nothing and load nothing.
POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"


class Shop(LoginView):
    """The shop for a customer who is signed in, and the form to sign in with for anyone else."""

    def get_default_redirect_url(self) -> str:
        return _shop_url(self.request)

    def get_template_names(self) -> list[str]:
        shopping = self.request.user.is_authenticated and self.request.method != "POST"
        return ["shop/shop.html" if shopping else "shop/sign_in.html"]

    def render_to_response(self, context: dict[str, Any], **options: Any) -> HttpResponse:
        context["currency"] = settings.CURRENCY
        return super().render_to_response(context, headers={"Content-Security-Policy": POLICY}, **options)


def after_stale_form(request: HttpRequest) -> HttpResponse:
    """Show the shop as it is now. The form is not acted on, since another site may have sent it."""
    if request.user.is_authenticated:
        name = request.user.get_username()
        messages.info(request, f"That page was out of date. You are still signed in as {name}.")
    elif request.path == reverse("shop"):
        messages.info(request, "That page was out of date. Please sign in again.")
    return redirect(_shop_url(request))


def _shop_url(request: HttpRequest) -> str:
    """With the order that the visitor had asked for."""
    return reverse("shop", query={"order": order} if (order := request.GET.get("order")) else None)
