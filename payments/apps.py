from django.apps import AppConfig
from django.core import checks

from payments.checks import currency_has_hundredths, gateway_is_configured


class PaymentsConfig(AppConfig):
    name = "payments"

    def ready(self) -> None:
        checks.register(currency_has_hundredths)
        checks.register(gateway_is_configured, deploy=True)
