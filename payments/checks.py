from typing import Any

from django.conf import settings
from django.core.checks import Error

WHOLE_UNITS = {"BIF", "CLP", "DJF", "GNF", "JPY", "KMF", "KRW", "MGA", "PYG", "RWF", "UGX", "VND", "VUV"}
WHOLE_UNITS |= {"ISK", "XAF", "XOF", "XPF"}
THOUSANDTHS = {"BHD", "JOD", "KWD", "OMR", "TND"}


def currency_has_hundredths(**_: Any) -> list[Error]:
    # Amounts go to the gateway in hundredths, which in yen would charge a hundred times the price.
    if settings.CURRENCY not in WHOLE_UNITS | THOUSANDTHS:
        return []
    message = f"CURRENCY is {settings.CURRENCY}, which is not counted in hundredths."
    return [Error(message, hint="Choose a currency with two decimal places, such as USD.", id="payments.E001")]


def gateway_is_configured(**_: Any) -> list[Error]:
    if settings.STRIPE_API_BASE and settings.STRIPE_API_KEY:
        return []
    hint = "Set STRIPE_API_BASE (https://api.stripe.com for Stripe itself) and STRIPE_API_KEY."
    return [Error("No payment gateway is configured.", hint=hint, id="payments.E002")]
