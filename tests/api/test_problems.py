import pytest
from rest_framework.test import APIClient

from orders import checkout

pytestmark = pytest.mark.django_db(databases=["default", "orders"])

ORDER = {"items": [{"sku": "KETTLE", "quantity": 1}], "payment_method": "pm_card_visa"}


def summary(response):
    assert response["Content-Type"] == "application/problem+json"
    document = response.json()
    assert document.keys() == {"type", "title", "status", "detail", "code", "field", "errors"}
    assert document["status"] == response.status_code
    return response.status_code, document["code"], document["field"]


def post(client, body, content_type="application/json"):
    return client.generic("POST", "/orders", body, content_type)


def test_every_fault_is_listed_with_its_field(customer):
    response = customer.post("/orders", {"items": [{"sku": "A", "quantity": 1}, {"quantity": 0}, 7]})

    assert summary(response) == (400, "required", "items[1].sku")
    assert [(fault["field"], fault["code"]) for fault in response.json()["errors"]] == [
        ("items[1].sku", "required"),
        ("items[1].quantity", "min_value"),
        ("items[2]", "invalid"),
        ("payment_method", "required"),
    ]


def test_a_request_without_a_token_is_challenged(client):
    response = client.get("/orders")

    assert summary(response) == (401, "not_authenticated", None)
    assert response["WWW-Authenticate"] == "Token"


def test_a_browser_session_can_read_but_needs_a_csrf_token_to_write(customer):
    browser = APIClient(enforce_csrf_checks=True)
    browser.force_login(customer.user)

    assert browser.get("/orders").status_code == 200
    assert summary(browser.post("/orders", ORDER)) == (403, "permission_denied", None)


def test_errors_of_http_itself_are_problem_documents(customer):
    assert summary(customer.get("/nowhere")) == (404, "not_found", None)
    assert summary(customer.delete("/orders")) == (405, "method_not_allowed", None)
    assert customer.delete("/orders")["Allow"] == "GET, POST, HEAD, OPTIONS"
    assert summary(customer.get("/orders", HTTP_ACCEPT="text/csv")) == (406, "not_acceptable", None)
    assert summary(post(customer, "a=1", "application/x-www-form-urlencoded")) == (415, "unsupported_media_type", None)
    assert summary(customer.get("/orders", HTTP_HOST="not a host")) == (400, "bad_request", None)


def test_a_body_may_have_one_mebibyte_and_no_more(customer):
    assert summary(post(customer, "{}".ljust(2**20))) == (400, "required", "items")
    assert summary(post(customer, "{}".ljust(2**20 + 1))) == (413, "body_too_large", None)


def test_a_bug_is_logged_and_not_shown(customer, monkeypatch, caplog):
    def fail(**_):
        raise RuntimeError("an inner detail")

    monkeypatch.setattr(checkout, "place_order", fail)
    customer.raise_request_exception = False
    response = customer.post("/orders", ORDER)

    assert summary(response) == (500, "server_error", None)
    assert "an inner detail" not in response.text
    assert "an inner detail" in caplog.text


UNREADABLE = {
    "NUL": (rb'{"items": [{"sku": "A\u0000"}]}', "invalid_text", "items[0].sku"),
    "escaped surrogate": (rb'{"shipping_address": {"name": "\ud800"}}', "invalid_text", "shipping_address.name"),
    "raw surrogate": (b'{"payment_method": "\xed\xa0\x80"}', "invalid_text", "payment_method"),
    "surrogate in a name": (rb'{"\ud800": 1}', "parse_error", None),
    "Infinity": (b'{"expected_total": Infinity}', "invalid_number", "expected_total"),
    "NaN": (b'{"items": [{"quantity": NaN}]}', "invalid_number", "items[0].quantity"),
    "large exponent": (b'{"expected_total": 1e999999999}', "invalid_number", "expected_total"),
    "small exponent": (b'{"expected_total": 1e-999999999}', "invalid_number", "expected_total"),
    "impossible exponent": (b'{"a": 1e99999999999999999999999}', "parse_error", None),
    "long integer": (b'{"a": %s}' % (b"9" * 100_000), "parse_error", None),
    "deep": (b'{"a": %s}' % (b"[" * 20 + b"]" * 20), "parse_error", None),
    "bottomless": (b"[" * 500_000, "parse_error", None),
    "array": (b"[]", "parse_error", None),
    "null": (b"null", "parse_error", None),
    "cut short": (b'{"items": [', "parse_error", None),
    "Latin-1": ('{"a": "é"}'.encode("latin-1"), "parse_error", None),
    "repeated name": (b'{"items": [], "items": []}', "parse_error", None),
}


@pytest.mark.parametrize(("body", "code", "field"), UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_body_is_refused_with_its_cause(customer, body, code, field):
    assert summary(post(customer, body)) == (400, code, field)
