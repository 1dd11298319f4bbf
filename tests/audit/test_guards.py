import socket

import pytest
import stripe
from django.db import connections

from operations.audit import databases, gateway
from outbox.errors import Unavailable
from tests.audit.world import MARKS, audit, open_world, run

pytestmark = MARKS


@pytest.fixture(scope="module", autouse=True)
def world(request):
    with open_world(request) as world:
        yield world


@pytest.fixture
def closed_port():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # It never listens, and nobody else can.
        yield ours.getsockname()[1]


def unchecked(report):
    assert (report["code"], report["result"]) == (3, "incomplete")
    return {name for name, rule in report["rules"].items() if not rule["checked"]}


def test_without_kafka_its_rules_are_not_called_clean(settings, closed_port):
    settings.OUTBOX = settings.OUTBOX | {"BOOTSTRAP_SERVERS": f"127.0.0.1:{closed_port}", "SEND_TIMEOUT": 0.3}
    report = audit()
    assert "committed_events_are_in_kafka" in unchecked(report)
    assert report["rules"]["no_order_is_charged_twice"]["checked"]
    assert "Kafka" in report["error"]


def test_an_outbox_that_keeps_no_rows_is_not_judged_while_debezium_is_behind(settings):
    debezium = settings.OUTBOX["DEBEZIUM"] | {"DELETE_AT_ONCE": True}
    settings.OUTBOX = settings.OUTBOX | {"RELAY": "debezium", "DEBEZIUM": debezium}
    report = audit()
    assert "committed_events_are_in_kafka" in unchecked(report)
    assert "Debezium has not caught up" in report["error"]


def test_without_the_gateway_only_money_goes_unchecked(settings, closed_port):
    settings.STRIPE_API_BASE = f"http://127.0.0.1:{closed_port}"
    assert unchecked(audit()) == {
        "no_order_is_unknown",
        "no_order_is_charged_twice",
        "retries_make_no_second_intent",
        "money_agrees",
    }


def test_a_refused_key_is_named_and_not_shown(settings):
    settings.STRIPE_API_KEY = "sk_test_wrong"
    code, text, error = run()
    assert (code, text.count("NOT CHECKED")) == (3, 4)
    assert "refused STRIPE_API_KEY" in error
    assert "sk_test" not in text + error


def test_without_a_database_nothing_is_called_clean(closed_port):
    shipping = connections["shipping"]
    options = shipping.settings_dict | {"HOST": "127.0.0.1", "PORT": closed_port, "OPTIONS": {}}
    connections["shipping"] = type(shipping)(options, "shipping")
    try:
        report = audit()
    finally:
        connections["shipping"] = shipping
    assert unchecked(report) == set(report["rules"])
    assert "The database shipping" in report["error"]


def test_the_audit_cannot_write(world):
    with pytest.raises(Unavailable, match="read-only transaction"):
        list(databases.rows("inventory", "UPDATE inventory_product SET on_hand = 0 RETURNING sku"))
    with pytest.raises((PermissionError, stripe.StripeError), match="only reads"):
        gateway.connect().v1.payment_intents.create({"amount": 100, "currency": "usd"})
    assert not world.gateway.sdk.payment_intents.list().data


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--since", "teatime"], "cannot be read as a time"),
        (["--since", "1h", "--until", "2h"], "must come before"),
        (["--pause", "nan"], "0 to 3600"),
    ],
)
def test_a_mistyped_option_is_not_a_violation(arguments, words):
    code, _, error = run(*arguments)
    assert code == 2
    assert words in error
