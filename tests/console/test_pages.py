import time
import uuid

import pytest

from outbox.models import OutboxEvent
from tests.outbox.tally import DB, Counted, record, write
from tests.support.history import fill_outbox
from tests.support.proxy import Proxy

pytestmark = pytest.mark.django_db(databases=["default", "orders", "payments", "inventory"], transaction=True)

OVERVIEW = "/admin/operations/overview/"
DEAD_LETTERS = "/admin/outbox/parkedmessage/dead-letters/"
ORDER = str(uuid.UUID(int=7))
TIMELINE = f"/admin/operations/timeline/{ORDER}/"


def test_the_pages_need_permissions(allowed):
    assert [allowed("view_order").get(url).status_code for url in (OVERVIEW, DEAD_LETTERS, TIMELINE)] == [403] * 3


def test_a_timeline_nests_by_cause_and_shows_who_has_yet_to_read(receive, admin_client):
    cause, effect, _ = write(Counted(ORDER, 1), Counted(ORDER, 2), Counted("another", 1))
    OutboxEvent.objects.using(DB).filter(id=effect.id).update(causation_id=str(cause.id))
    receive(record(ORDER, 1, ce_id=str(cause.id)))

    entries = admin_client.get(TIMELINE).context["timeline"].entries

    assert [(entry.depth, entry.handlings[0].state) for entry in entries] == [(0, "applied"), (1, "unread")]


def test_the_overview_leads_to_dead_letters_while_kafka_is_silent(receive, admin_client, settings):
    receive(record("bad a", 1), record("bad b", 1))
    with Proxy(f"//{settings.OUTBOX['BOOTSTRAP_SERVERS']}") as kafka:
        kafka.silence()
        settings.OUTBOX = settings.OUTBOX | {"BOOTSTRAP_SERVERS": f"127.0.0.1:{kafka.port}"}
        started = time.monotonic()
        page = admin_client.get(OVERVIEW).text
        assert time.monotonic() - started < 5

    assert "lag is unknown" in page
    assert "2 dead letters" in page
    [(_, [group])] = admin_client.get(DEAD_LETTERS).context["errors"]
    assert admin_client.get(group["list_url"]).context["cl"].result_count == group["count"] == 2


@pytest.mark.slow
def test_pages_stay_quick_over_millions_of_events(admin_client):
    fill_outbox(DB, 2_000_000, status="PROCESSED")
    write(Counted(ORDER, 1))
    queries = ["", "status__exact=PENDING", "status__exact=PROCESSED", "status__exact=REFUSED", "sent=30", "q=old7"]
    lists = [f"/admin/outbox/outboxevent/?{query}" for query in (*queries, "event_type=Noted", "event_type=Counted")]
    seconds = {}
    for url in (*lists, OVERVIEW, TIMELINE, DEAD_LETTERS):
        started = time.monotonic()
        assert admin_client.get(url).status_code == 200
        seconds[url] = round(time.monotonic() - started, 2)

    assert max(seconds.values()) < 2, seconds
