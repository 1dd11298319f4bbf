from itertools import combinations, pairwise
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from outbox.monitoring.flowmap.diagram import draw
from outbox.monitoring.flowmap.layout import arrange
from tests.console.conftest import allowed  # noqa: F401
from tests.flowmap import saga

PAGE = "/admin/operations/flows/"
NAMES = list("abcdefgh")


def labels(svg, shape):
    return {node.findtext("{*}text") for node in svg.findall(f"{{*}}g[@class='node {shape}']")}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(NAMES), st.sampled_from(NAMES)), unique=True, max_size=14))
def test_in_any_graph_no_box_covers_another_or_a_line(edges):
    layout = arrange({name: 60 + 20 * n for n, name in enumerate(NAMES)}, edges)

    slots = {*layout.nodes.values(), *(slot for route in layout.routes.values() for slot in route)}
    for a, b in combinations(slots, 2):
        assert a.row != b.row or abs(a.x - b.x) > (a.width + b.width) / 2
    for edge in (edge for edge in edges if edge[0] != edge[1]):
        route = layout.routes[edge]
        assert {route[0], route[-1]} == {layout.nodes[name] for name in edge}
        assert all(lower.row == upper.row + 1 for upper, lower in pairwise(route))


def test_a_saga_shows_its_commands_and_cycles_and_fits_a_page():
    steps = saga.steps()
    svg = ElementTree.fromstring(draw(steps))

    assert labels(svg, "command") == set(saga.COMMANDS.split())
    assert labels(svg, "event") == set(" ".join(saga.EVENTS.values()).split())
    assert labels(svg, "origin") == {"POST /orders?a=<b>&c"}
    assert len(svg.findall("{*}path")) == sum(len(step.publishes) for step in steps)
    assert len(svg.findall("{*}path[@class='arrow returns']")) == 2
    assert [title.text for title in svg.findall(".//{*}circle/{*}title")] == ["Read by cache"]
    assert int(svg.get("width")) < 1000


def test_the_page_shows_the_map_to_those_who_may_see_the_outbox(db, client, allowed):  # noqa: F811
    assert client.get(PAGE).status_code == 302
    assert allowed("view_order").get(PAGE).status_code == 403

    operator = allowed("view_outboxevent")
    page = operator.get(PAGE).text

    assert PAGE in operator.get("/admin/").text
    assert '<text class="name" y="-2">OrderCreated</text>' in page
    row = page.partition('id="order.OrderCreated"')[2].partition("</tr>")[0]
    assert "<strong>orders</strong> POST /orders" in row
    assert "<strong>inventory</strong> reserve_stock" in row
    feed = page.partition('id="warehouse.stock-received"')[2].partition("</tr>")[0]
    assert "<strong>inventory-warehouse</strong> receive_stock" in feed
