import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from threading import Event

import httpx
import pytest
from django.db import Error, connections, transaction
from django.utils import timezone

from orders import idempotency, tasks
from orders.models import IdempotencyKey, Order
from tests.api.server import web_server
from tests.orders.shop import DATABASES, answer, basket, history, refusal, stock
from tests.support.processes import at_once
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(databases=DATABASES)
really_committing = pytest.mark.django_db(databases=DATABASES, transaction=True)


def post(client, body=None, key="k1"):
    return client.post("/orders", body or basket(), HTTP_IDEMPOTENCY_KEY=key)


def test_a_repeat_gets_the_first_answer_whatever_has_happened_since(customer):
    first = post(customer, basket(expected_total="24.99"))
    answer(Order.objects.get().id, "declined")
    stock(KETTLE="99.00")

    repeat = post(customer, basket(expected_total="24.99"))

    assert (repeat.status_code, repeat.text, repeat["Location"]) == (201, first.text, first["Location"])
    assert (first.get("Idempotent-Replayed"), repeat["Idempotent-Replayed"]) == (None, "true")
    assert history() == ["OrderCreated", "OrderCancelled"]


def test_a_key_outlasts_a_day_and_is_then_forgotten_without_its_order(customer):
    first = post(customer).json()["id"]
    for days, replayed in [(2, True), (4, False)]:
        IdempotencyKey.objects.update(created_at=timezone.now() - timedelta(days=days))
        tasks.forget_keys()
        assert (post(customer).json()["id"] == first) is replayed
    assert Order.objects.count() == 2


def test_layout_and_quotes_make_no_difference(customer):
    first = post(customer, key='a"b')
    body = json.dumps(dict(reversed(basket().items())), indent=4)

    repeat = customer.generic("POST", "/orders/", body, "application/json", HTTP_IDEMPOTENCY_KEY=r'"a\"b"')

    assert repeat.json()["id"] == first.json()["id"]


def test_a_key_cannot_be_used_for_another_body(customer):
    post(customer)

    assert refusal(post(customer, basket(("KETTLE", 2)))) == (422, "idempotency_key_reused", "Idempotency-Key")
    assert history() == ["OrderCreated"]


def test_each_customer_has_keys_of_their_own(customer, other_customer):
    assert post(customer).json()["id"] != post(other_customer).json()["id"]


def test_a_refused_request_uses_up_no_key(customer):
    assert post(customer, basket(("TEAPOT", 1))).status_code == 400
    assert post(customer).status_code == 201


@pytest.mark.parametrize("key", ["", '""', "k" * 256, "a\0", "clé"])
def test_an_unusable_key_is_refused_and_not_ignored(customer, key):
    assert refusal(post(customer, key=key)) == (400, "invalid_idempotency_key", "Idempotency-Key")


@really_committing
def test_a_frozen_server_holds_a_key_only_for_a_while(customer, monkeypatch):
    monkeypatch.setattr(idempotency, "ABANDONED_AFTER", "1500ms")
    claimed, thawed = Event(), Event()

    def freeze():
        with suppress(Error), transaction.atomic(using="orders"):
            idempotency.claim(idempotency.Key("k1", ""), customer.user.id)
            claimed.set()
            thawed.wait(15)

    def retry():
        claimed.wait(15)
        assert refusal(post(customer)) == (409, "idempotency_key_in_use", "Idempotency-Key")
        eventually(lambda: post(customer).status_code == 201, timeout=10)
        thawed.set()

    at_once(freeze, retry)

    assert history() == ["OrderCreated"]


@really_committing
def test_twenty_identical_requests_at_once_make_one_order(customer):
    responses = at_once(*[lambda: post(customer)] * 20)

    assert {response.status_code for response in responses} <= {201, 409}
    assert {it.json()["id"] for it in responses if it.status_code == 201} == {str(Order.objects.get().id)}
    assert history() == ["OrderCreated"]


@really_committing
def test_a_server_killed_in_mid_request_leaves_no_event_and_frees_the_key(customer):
    headers = {"Authorization": f"Token {customer.token}", "Idempotency-Key": "k1"}
    waiters = "SELECT FROM pg_locks WHERE relation = 'orders_order'::regclass AND NOT granted"

    with (
        ThreadPoolExecutor() as background,
        web_server() as (http, process),
        transaction.atomic(using="orders"),
        connections["orders"].cursor() as cursor,
    ):
        # This stops the request at its last statement, with its key and its event already written.
        cursor.execute("LOCK orders_order IN SHARE MODE")
        request = background.submit(http.post, "/orders", json=basket(), headers=headers)
        eventually(lambda: cursor.execute(waiters).rowcount)
        process.kill()
        assert isinstance(request.exception(), httpx.TransportError)

    eventually(lambda: post(customer).status_code == 201, timeout=10)
    assert history() == history(Order.objects.get().id) == ["OrderCreated"]
