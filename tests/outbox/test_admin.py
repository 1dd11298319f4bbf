import html

import pytest
from django.db import transaction

from outbox import publish
from outbox.admin.base import url_of
from outbox.models import OutboxEvent
from tests.outbox.tally import DB, Counted, Noted, write

pytestmark = pytest.mark.django_db(databases=["default", DB, "payments"])

EVENTS = "/admin/outbox/outboxevent/"


@pytest.fixture
def listed(admin_client):
    def listed(**query):
        return [str(row) for row in admin_client.get(EVENTS, query).context["cl"].result_list]

    return listed


def test_each_databases_outbox_is_listed_filtered_and_searched(listed):
    write(Counted("a b", 1), Noted("a b"), Counted("a", 1))
    with transaction.atomic(using="payments"):
        publish(Counted("elsewhere", 1), using="payments")

    assert listed(database="payments") == ["Counted #1 of tally elsewhere"]
    assert listed(database=DB, q=" a b ") == ["Noted #2 of tally a b", "Counted #1 of tally a b"]
    assert listed(database=DB, event_type="Noted") == ["Noted #2 of tally a b"]
    assert listed(database=DB, status__exact="PROCESSED") == []


def test_an_events_page_shows_its_payload_and_headers_as_text(admin_client):
    with transaction.atomic(using="payments"):
        publish(Counted("a", 1, "<script>crème"), using="payments")
    event = OutboxEvent.objects.using("payments").get()

    page = admin_client.get(url_of(event)).text

    assert html.escape('"filler": "<script>crème"') in page
    assert event.traceparent in page
    assert admin_client.post(url_of(event), {"status": "PROCESSED"}).status_code == 403
