from typing import Any

from django.conf import settings
from django.contrib.auth.views import LoginView
from django.http import HttpResponse

# A second line of defence: even text that became markup could run nothing and load nothing.
POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"


class Shop(LoginView):
    """The shop for a customer who is signed in, and the form to sign in with for anyone else."""

    next_page = "shop"

    def get_template_names(self) -> list[str]:
        shopping = self.request.user.is_authenticated and self.request.method != "POST"
        return ["shop/shop.html" if shopping else "shop/sign_in.html"]

    def render_to_response(self, context: dict[str, Any], **options: Any) -> HttpResponse:
        context["currency"] = settings.CURRENCY
        return super().render_to_response(context, headers={"Content-Security-Policy": POLICY}, **options)
