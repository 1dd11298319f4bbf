"""The stream client in Chromium: its rules alone, and then the page on a bad network."""

from functools import partial

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from tests.shop.bad_network import BAD_GATEWAY, CUT, bad_network, record_states
from tests.shop.live import advance, granian, new_orders
from tests.support.browser import page  # noqa: F401
from tests.support.processes import at_once

pytestmark = [pytest.mark.slow, pytest.mark.django_db(databases=["default", "orders"], transaction=True)]

FEED = """async (inputs) => {
  const { OrderState } = await import("/static/shop/order-stream.js");
  const applied = [];
  const state = new OrderState({ sequence: 1, status: "pending" }, ({ sequence }) => applied.push(sequence));
  for (const input of inputs.split(" ")) {
    const status = input.endsWith("!") ? "cancelled" : "confirmed";
    state[input[0] === "s" ? "snapshot" : "event"]({ sequence: Number(input.match(/\\d+/)), status });
  }
  return [applied, state.hasGap];
}"""
# A number is an event, `s` marks a snapshot, and `!` a final state. Each gives what is applied, and if a gap is left.
RULES = {
    "1 2 2 1": [[2], False],
    "2 3 4": [[2, 3, 4], False],
    "4 3": [[], True],
    "4 3 4 2": [[2, 3, 4], False],
    "2 3 s2 s3": [[2, 3], False],
    "s3 2 3 4": [[3, 4], False],
    "3 5 s4": [[4, 5], False],
    "2! 3 s4 9": [[2], False],
    "4 s3!": [[3], False],
}
SCRIPTS = {
    "repeated": [["confirmed", 1, 2, 2, 1, "shipped", 2, 3, 3, 2]],
    "reordered": [["confirmed", "shipped", 3, 2, 1]],
    "one dropped": [["confirmed", "shipped", 3]],
    "all dropped": [["confirmed", "shipped"]],
    "cut": [[1, CUT], [BAD_GATEWAY], ["confirmed", 2, CUT], [1, "shipped", 3]],
    "everything": [["confirmed", 2, 1, CUT], [BAD_GATEWAY], [2, 1, "cancelled", 1, CUT]],
}


@pytest.fixture(scope="module")
def url(django_db_setup):
    with granian() as (http, _):
        yield http.base_url


@pytest.fixture
def signed_in(client, customer):
    """An order, and the session of its customer."""
    client.force_login(customer.user)
    return *new_orders(customer), client.cookies["sessionid"].value


@pytest.fixture
def watch(signed_in, page):  # noqa: F811
    def watch(network):
        page.context.add_cookies([{"name": "sessionid", "value": signed_in[1], "url": network.url}])
        page.goto(f"{network.url}/?order={signed_in[0]}")
        return page

    return watch


LABELS = {"shipped": "Ready for collection", "cancelled": "cancelled"}  # These orders have no address.


def test_the_rules_of_the_client(url, page):  # noqa: F811
    page.goto(str(url))

    assert {inputs: page.evaluate(FEED, inputs) for inputs in RULES} == RULES


@pytest.mark.parametrize(
    ("name", "replays"), [*((name, True) for name in SCRIPTS), ("one dropped", False), ("everything", False)]
)
def test_the_page_never_goes_backwards_and_ends_on_the_right_state(url, signed_in, watch, page, name, replays):  # noqa: F811
    moves = {status: partial(advance, status, signed_in[0]) for status in ("confirmed", "shipped", "cancelled")}
    scripts = [[moves.get(step, step) for step in script] for script in SCRIPTS[name]]
    end = "cancelled" if "cancelled" in SCRIPTS[name][-1] else "shipped"
    shown = record_states(page)

    with bad_network(url, *scripts) as network:
        network.replays = replays
        expect(watch(network).locator("#status")).to_have_text(LABELS[end], timeout=20_000)

    assert shown() == ["pending", "confirmed", LABELS[end]]
    assert network.scripts == []


def test_a_gap_in_a_stream_that_stays_open_is_filled_by_a_replay(url, signed_in, watch, page):  # noqa: F811
    ahead = '{"sequence": 3, "status": "shipped"}'
    page.add_init_script("const Real = EventSource; EventSource = function (url) { return source = new Real(url) }")

    with bad_network(url, []) as network:
        expect(watch(network).locator("#connection")).to_have_text("Live", timeout=20_000)
        advance("confirmed", signed_in[0])
        page.evaluate("(data) => source.dispatchEvent(new MessageEvent('message', { data }))", ahead)
        expect(page.locator("#status")).to_have_text(LABELS["shipped"], timeout=20_000)

    assert f"/orders/{signed_in[0]}/events?after=1" in [request.path for request in network.requests]


def test_the_page_stops_reconnecting_once_its_session_has_ended(url, watch):
    with bad_network(url, [partial(at_once, Session.objects.all().delete), CUT]) as network:
        expect(watch(network).locator("#connection")).to_contain_text("Signed out", timeout=20_000)


def test_a_follower_that_is_stopped_on_a_disconnect_connects_no_more(url, page):  # noqa: F811
    stop_on_disconnect = """async () => {
      const { followOrder } = await import("/static/shop/order-stream.js");
      const sources = [];
      window.EventSource = class { constructor() { sources.push(this) } close() {} };
      const options = { onChange() {}, onConnection: () => follower.stop(), retryMs: 0 };
      const follower = followOrder({ id: "1", sequence: 1, status: "pending" }, options);
      sources[0].onerror();
      await new Promise((later) => setTimeout(later, 1)); // Timers fire in order, so this follows a reconnection.
      return sources.length;
    }"""
    page.goto(str(url))

    assert page.evaluate(stop_on_disconnect) == 1
