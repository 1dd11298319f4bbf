"""The product's form in admin. It writes only what its user has changed, so sales in the meantime are no conflict."""

import json
from typing import Any
from uuid import uuid4

from django import forms

from inventory.models import MAX_ON_HAND, Product
from inventory.services import BelowReserved

EDITED = ("name", "price", "on_hand")
STALE = "Someone else changed this product while the form was open: this is now {}. Save again to overwrite it."


class ProductForm(forms.ModelForm[Product]):
    add_stock = forms.IntegerField(
        required=False, min_value=1, help_text="Added to what is on hand at that moment, and listed as a delivery."
    )
    # The values that the form was opened with, and a delivery's id, with which a second click adds nothing.
    seen = forms.JSONField(widget=forms.HiddenInput, required=False)
    delivery = forms.UUIDField(widget=forms.HiddenInput, required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial.update(seen=_values(self.instance), delivery=uuid4())

    def clean(self) -> None:
        """Locks the product. Admin validates and saves in one transaction, so what is decided here still holds then."""
        if not self.instance.pk or self.errors:
            return
        current = Product.objects.select_for_update(no_key=True).get(pk=self.instance.pk)
        seen = self.cleaned_data["seen"] if isinstance(self.cleaned_data["seen"], dict) else {}
        typed, now = _values(Product(**{name: self.cleaned_data[name] for name in EDITED})), _values(current)
        edited = [name for name in EDITED if typed[name] != seen.get(name)]
        self.cleaned_data |= {name: getattr(current, name) for name in EDITED if name not in edited}
        self.changed_data = edited + ["add_stock"] * bool(self.cleaned_data["add_stock"])  # For admin's history.
        on_hand, added = self.cleaned_data["on_hand"], self.cleaned_data["add_stock"] or 0
        if added and "on_hand" in edited:
            self.add_error("add_stock", "Either add stock or set the count on hand, not both at once.")
        elif on_hand < current.reserved:
            self.add_error("on_hand", str(BelowReserved(current.reserved)))
        elif on_hand + added > MAX_ON_HAND:
            self.add_error("add_stock", f"At most {MAX_ON_HAND:,} can be on hand.")
        if conflicts := [name for name in edited if now[name] not in (seen.get(name), typed[name])]:
            for name in conflicts:
                self.add_error(name, STALE.format(now[name]))
            # They have now been told, so saving again overwrites.
            told = json.dumps(seen | {name: now[name] for name in conflicts})
            self.data = {name: self.data[name] for name in self.data} | {"seen": told}


def _values(product: Product) -> dict[str, str]:
    return {"name": product.name.strip(), "price": f"{product.price or 0:.2f}", "on_hand": str(product.on_hand)}
