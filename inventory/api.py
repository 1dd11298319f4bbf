from typing import Any

from django.utils.http import parse_etags
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema
from rest_framework import status
from rest_framework.exceptions import APIException, NotFound, PermissionDenied
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

import access
from inventory import catalogue, services
from inventory.models import Product
from inventory.serializers import ProductSerializer, ProductWriteSerializer, SkuSerializer

IF_MATCH = OpenApiParameter(
    "If-Match", location="header", description='Write only if the product still has this ETag, such as `"3"`.'
)
ETAG = OpenApiParameter("ETag", location="header", response=[200, 201], description="The version, in quotes.")


class PreconditionFailed(APIException):
    status_code = status.HTTP_412_PRECONDITION_FAILED
    default_code = "precondition_failed"
    default_detail = "If-Match does not name the product's current ETag. Read the product again."


class BelowReserved(APIException):
    status_code = status.HTTP_409_CONFLICT
    default_code = "below_reserved"


@extend_schema(tags=["products"])
class ProductList(GenericAPIView[Any]):
    ordering = ("sku",)
    page_size = 100

    @extend_schema(operation_id="list_products", summary="List products", responses=ProductSerializer(many=True))
    def get(self, request: Request) -> Response:
        # A cached page would hide new products, so only the items come from the cache.
        page = self.paginate_queryset(Product.objects.values("sku")) or []
        return self.get_paginated_response(catalogue.find([row["sku"] for row in page]))


@extend_schema(tags=["products"], parameters=[ETAG])
class ProductDetail(APIView):
    @extend_schema(operation_id="get_product", summary="Read a product", responses=ProductSerializer)
    def get(self, request: Request, sku: str) -> Response:
        found = catalogue.find([_clean(sku)])
        if not found:
            raise NotFound("No product has this SKU.")
        return _respond(found[0], status.HTTP_200_OK)

    @extend_schema(
        operation_id="put_product",
        summary="Create or replace a product (staff)",
        parameters=[IF_MATCH],
        request=ProductWriteSerializer,
        responses={
            200: ProductSerializer,
            201: ProductSerializer,
            409: OpenApiResponse(description="`below_reserved`: orders hold more than `on_hand`."),
            412: OpenApiResponse(description="`precondition_failed`: the product has changed."),
        },
    )
    def put(self, request: Request, sku: str) -> Response:
        allowed = [action for action in ("add", "change") if access.may(request.user, action, Product)]
        if not allowed:
            raise PermissionDenied
        body = ProductWriteSerializer(data=request.data)
        body.is_valid(raise_exception=True)

        def only_if(current: Product | None) -> bool:
            if (action := "change" if current else "add") not in allowed:
                raise PermissionDenied(f"This needs the permission inventory.{action}_product.")
            return _matches(request, current)

        try:
            product, created = services.put_product(sku=_clean(sku), **body.validated_data, only_if=only_if)
        except services.StaleWrite:
            raise PreconditionFailed from None
        except services.BelowReserved as error:
            raise BelowReserved({"on_hand": [str(error)]}) from None
        message = f"Set through the API: price {product.price}, {product.on_hand} on hand."
        access.log(request.user, product, message, added=created)
        return _respond(catalogue.describe(product), status.HTTP_201_CREATED if created else status.HTTP_200_OK)


def _clean(sku: str) -> str:
    path = SkuSerializer(data={"sku": sku})
    path.is_valid(raise_exception=True)
    return str(path.validated_data["sku"])


def _matches(request: Request, product: Product | None) -> bool:
    if "If-Match" not in request.headers:
        return True
    # A malformed header matches nothing. Ignoring it, as Django's `condition` does, would let the write through.
    etags = parse_etags(request.headers["If-Match"])
    return product is not None and (etags == ["*"] or _etag(product.version) in etags)


def _etag(version: int) -> str:
    return f'"{version}"'


def _respond(product: dict[str, Any], code: int) -> Response:
    return Response(product, code, headers={"ETag": _etag(product["version"])})
