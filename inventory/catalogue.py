"""Products as the API shows them, read through the cache."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from caching import Entry, VersionedCache
from inventory.models import DATABASE, Product
from inventory.rows import ProductRow

cache = VersionedCache("product", using=DATABASE)


def describe(product: Product) -> dict[str, Any]:
    return {
        "sku": product.sku,
        "name": product.name,
        "price": str(product.price),
        "available": product.available,
        "on_hand": product.on_hand,
        "version": product.version,
    }


def find(skus: Sequence[str]) -> list[dict[str, Any]]:
    """Describe the products that exist among these, in the order given."""
    return [product for product in cache.get_many(skus, _load).values() if product is not None]


def repair_product(sku: str) -> None:
    cache.repair(dict(Product.objects.filter(sku=sku).values_list("sku", "version")))


def repair_baskets(order_ids: list[UUID]) -> None:
    products = Product.objects.filter(lines__reservation__order_id__in=order_ids).distinct()
    cache.repair(dict(products.values_list("sku", "version")))


def repair_row(before: ProductRow | None, after: ProductRow | None) -> None:
    """Needs no query. A report that is late or repeated names versions that the cache is past, and does nothing."""
    deleted = {before.sku: before.version} if before and not (after and after.sku == before.sku) else {}
    cache.repair({after.sku: after.version} if after else {}, deleted=deleted)


def _load(skus: list[str]) -> dict[str, Entry]:
    return {product.sku: Entry(product.version, describe(product)) for product in Product.objects.filter(sku__in=skus)}
