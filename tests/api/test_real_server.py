import os

import pytest

from stack.proxy import Proxy
from tests.api.server import web_server
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(databases=["default", "orders"], transaction=True)


@pytest.fixture(scope="module")
def server(django_db_setup):
    with (
        Proxy(os.environ["ORDERS_DATABASE_URL"]) as database,
        web_server(ORDERS_DATABASE_URL=database.url) as (http, _),
    ):
        yield http, database


@pytest.fixture
def http(server, customer):
    server[0].headers.update({"Authorization": f"Token {customer.token}", "Content-Type": "application/json"})
    return server[0]


def test_a_chunked_body_is_read_and_limited_like_any_other(http):
    small = http.post("/orders", content=iter([b'{"items": [{"sku": "A", ', b'"quantity": 0}]}']))
    large = http.post("/orders", content=iter([b"{}", b" " * 2**20]))

    assert small.json()["field"] == "items[0].quantity"
    assert (large.status_code, large.json()["code"]) == (413, "body_too_large")


@pytest.mark.slow
def test_a_database_outage_is_a_503_that_ends_with_the_outage(http, server):
    _, database = server
    assert http.get("/orders").status_code == 200

    database.cut()
    response = http.get("/orders")
    database.heal()

    assert (response.status_code, response.json()["code"]) == (503, "database_unavailable")
    assert response.headers["Retry-After"] == "2"
    eventually(lambda: http.get("/orders").status_code == 200)
