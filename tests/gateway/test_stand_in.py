import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import httpx
import pytest
import stripe

from tests.gateway.running import run_gateway
from tests.support.waiting import eventually


def create(gateway, key=None, order_id="none", **fields):
    params = {"amount": 1000, "currency": "usd", "capture_method": "manual", "payment_method": "pm_card_visa"}
    params |= {"metadata": {"order_id": str(order_id)}, **fields}
    return gateway.sdk.payment_intents.create(params, {"idempotency_key": str(key or uuid4())})


def refusal(kind, call, *args, **kwargs):
    with pytest.raises(kind) as caught:
        call(*args, **kwargs)
    return caught.value


def test_an_intent_is_authorized_captured_and_refunded_no_further_than_its_amount(gateway):
    intents, refunds = gateway.sdk.payment_intents, gateway.sdk.refunds
    intent = create(gateway)
    assert intent.status == "requires_confirmation"
    assert intents.confirm(intent.id).amount_capturable == 1000
    refusal(stripe.InvalidRequestError, refunds.create, {"payment_intent": intent.id})
    assert intents.capture(intent.id).status == "succeeded"
    assert refunds.create({"payment_intent": intent.id, "amount": 300}).amount == 300
    refusal(stripe.InvalidRequestError, refunds.create, {"payment_intent": intent.id, "amount": 701})
    assert refunds.create({"payment_intent": intent.id}).amount == 700
    again = refusal(stripe.InvalidRequestError, refunds.create, {"payment_intent": intent.id})
    assert again.code == "charge_already_refunded"
    assert [refund.amount for refund in refunds.list({"payment_intent": intent.id})] == [700, 300]
    assert refusal(stripe.InvalidRequestError, intents.cancel, intent.id).code == "payment_intent_unexpected_state"


@pytest.mark.parametrize("operation", ["confirm", "capture", "cancel"])
def test_nothing_revives_a_cancelled_intent(gateway, operation):
    intent = gateway.sdk.payment_intents.cancel(create(gateway, confirm=True).id)
    error = refusal(stripe.InvalidRequestError, getattr(gateway.sdk.payment_intents, operation), intent.id)
    assert (error.code, error.error.payment_intent.status) == ("payment_intent_unexpected_state", "canceled")


def test_a_decline_is_a_card_error_and_stays_on_the_intent(gateway):
    intent = create(gateway, payment_method="pm_card_chargeDeclined")
    assert refusal(stripe.CardError, gateway.sdk.payment_intents.confirm, intent.id).code == "card_declined"
    intent = gateway.sdk.payment_intents.retrieve(intent.id)
    assert (intent.status, intent.last_payment_error.decline_code) == ("requires_payment_method", "generic_decline")


@pytest.mark.parametrize(
    ("fields", "param", "code"),
    [
        ({"amount": 49}, "amount", "amount_too_small"),
        ({"amount": 100_000_000}, "amount", "amount_too_large"),
        ({"amount": "10.5"}, "amount", None),
        ({"currency": None}, "currency", "parameter_missing"),
        ({"payment_method": "pm_nobody"}, "payment_method", "resource_missing"),
        ({"colour": "red"}, "colour", "parameter_unknown"),
    ],
)
def test_a_bad_parameter_is_named(gateway, fields, param, code):
    error = refusal(stripe.InvalidRequestError, create, gateway, **fields)
    assert (error.http_status, error.param, error.code) == (400, param, code)


def test_only_the_health_check_is_open(gateway):
    with httpx.Client(base_url=gateway.url, headers={"Authorization": "Bearer wrong"}, trust_env=False) as stranger:
        paths = ["/healthz", "/v1/payment_intents", "/sandbox/calls"]
        assert [stranger.get(path).status_code for path in paths] == [200, 401, 401]


def test_a_key_replays_its_first_answer_and_refuses_other_parameters(gateway):
    key = uuid4()
    first = create(gateway, key)
    gateway.sdk.payment_intents.cancel(first.id)
    repeat = create(gateway, key)
    assert (repeat.id, repeat.status) == (first.id, "requires_confirmation")
    assert repeat.last_response.headers["Idempotent-Replayed"] == "true"
    refusal(stripe.IdempotencyError, create, gateway, key, amount=2000)
    gateway.forget_keys()
    assert create(gateway, key).id != first.id


def test_a_request_that_fails_validation_uses_up_no_key(gateway):
    key = uuid4()
    refusal(stripe.InvalidRequestError, create, gateway, key, amount="many")
    assert create(gateway, key).amount == 1000


@pytest.mark.parametrize(("fault", "made"), [("error_before", 0), ("error_after", 1)])
def test_a_key_replays_a_server_error(gateway, fault, made):
    order_id = uuid4()
    gateway.fault(fault, times=1)
    for _ in range(2):
        assert refusal(stripe.APIError, create, gateway, order_id, order_id).http_status == 500
    assert len(gateway.intents(order_id)) == made


def test_a_key_in_use_is_a_conflict(gateway):
    order_id = uuid4()
    gateway.fault("delay", times=1)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(create, gateway, order_id, order_id)
        gateway.wait_for_call(order_id, "create")
        assert refusal(stripe.APIError, create, gateway, order_id, order_id).http_status == 409
        gateway.heal()
    assert [intent.id for intent in gateway.intents(order_id)] == [first.result().id]


def test_the_lost_reply_card_authorizes_and_drops_the_connection_once(gateway):
    intents = gateway.sdk.payment_intents
    intent, options = create(gateway, payment_method="pm_sandbox_lost_reply"), {"idempotency_key": str(uuid4())}
    refusal(stripe.APIConnectionError, intents.confirm, intent.id, options=options)
    assert intents.retrieve(intent.id).status == "requires_capture"
    assert intents.confirm(intent.id, options=options).status == "requires_capture"


def test_lists_page_both_ways_newest_first(gateway):
    made = [create(gateway).id for _ in range(5)][::-1]
    listed = [intent.id for intent in gateway.sdk.payment_intents.list({"limit": 2}).auto_paging_iter()]
    assert listed[:5] == made
    assert len(listed) == len(set(listed))
    page = gateway.sdk.payment_intents.list({"limit": 2, "ending_before": made[3]})
    assert ([intent.id for intent in page.data], page.has_more) == (made[1:3], True)


def test_money_and_keys_survive_sigkill(tmp_path):
    key = uuid4()
    with run_gateway(tmp_path / "data") as gateway:
        intent = create(gateway, key, confirm=True)
    with run_gateway(tmp_path / "data") as gateway:
        assert gateway.sdk.payment_intents.retrieve(intent.id).status == "requires_capture"
        assert create(gateway, key, confirm=True).id == intent.id


@pytest.mark.slow
def test_hundreds_of_slow_cards_wait_side_by_side(tmp_path):
    with run_gateway(tmp_path / "data") as gateway, ThreadPoolExecutor(300) as pool:
        started = time.monotonic()
        slow = [pool.submit(create, gateway, payment_method="pm_sandbox_slow", confirm=True) for _ in range(300)]
        eventually(lambda: len(gateway.calls("none")) == 300)
        assert create(gateway, confirm=True).status == "requires_capture"
        assert not any(call.done() for call in slow)
        assert {call.result().status for call in slow} == {"requires_capture"}
        assert 10 <= time.monotonic() - started < 20
