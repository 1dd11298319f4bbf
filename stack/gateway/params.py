"""What each operation accepts. As at Stripe, an unknown parameter is an error."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Amount = Annotated[int, Meta(gt=0)]


class Params(Struct, forbid_unknown_fields=True):
    pass


class Create(Params):
    amount: Amount
    currency: Annotated[str, Meta(pattern="^[A-Za-z]{3}$")]
    capture_method: Literal["automatic", "automatic_async", "manual"] = "automatic_async"
    allowed_payment_method_types: list[str] = []
    payment_method: str | None = None
    confirm: bool = False
    error_on_requires_action: bool = False
    description: str | None = None
    metadata: dict[str, str] = {}


class Confirm(Params):
    payment_method: str | None = None
    error_on_requires_action: bool = False


class Cancel(Params):
    cancellation_reason: Literal["abandoned", "duplicate", "fraudulent", "requested_by_customer"] | None = None


class Capture(Params):
    amount_to_capture: Amount | None = None


class Refund(Params):
    payment_intent: str
    amount: Amount | None = None
    reason: Literal["duplicate", "fraudulent", "requested_by_customer"] | None = None
    metadata: dict[str, str] = {}


class RefundOutcome(Params):
    id: str
    status: Literal["succeeded", "failed"]


class Page(Params):
    limit: Annotated[int, Meta(ge=1, le=100)] = 10
    starting_after: str | None = None
    ending_before: str | None = None


class RefundPage(Page):
    payment_intent: str | None = None
