"""KEEP_SENT = 0."""

from io import StringIO

import pytest
from django.core.management import call_command

from outbox.errors import Unavailable
from outbox.models import Heartbeat, OutboxEvent
from outbox.repair import retention
from outbox.runtime import heartbeats
from tests.outbox.tally import DB, Counted, expected, sql, stream, write
from tests.outbox.views import drain, numbers_in


@pytest.fixture(autouse=True)
def _keep_nothing(configure):
    configure(KEEP_SENT=0)


def rows():
    return list(OutboxEvent.objects.using(DB).order_by("position").values_list("aggregate_id", "sequence", "status"))


@pytest.mark.usefixtures("publisher")
def test_a_row_is_deleted_on_its_acknowledgement_and_the_numbers_go_on(relay, topic):
    for _ in range(2):
        write(*stream(names=20, length=3))
        assert drain(relay) == 60
        assert rows() == []

    assert numbers_in(topic) == expected(20, 6)


@pytest.mark.usefixtures("publisher")
def test_a_row_that_kafka_has_not_taken_is_kept(relay, topic):
    write(Counted("a", 1), Counted("a", 2), Counted("b", 1))
    sql("UPDATE outbox_event SET payload = repeat('x', 2000000)::bytea WHERE (aggregate_id, sequence) = ('a', 1)")

    relay.run_once()

    assert rows() == [("a", 1, "REFUSED"), ("a", 2, "PENDING")]
    assert numbers_in(topic) == {"b": [1]}


def test_nothing_is_deleted_while_there_is_no_broker(configure, relay):
    write(Counted("a", 1))
    configure(BOOTSTRAP_SERVERS="127.0.0.1:1", SEND_TIMEOUT=0.5)

    with pytest.raises(Unavailable):
        relay.run_once()
    retention.clean_up(DB)

    assert rows() == [("a", 1, "PENDING")]


def test_the_clean_up_spares_the_heartbeats_and_their_totals():
    heartbeats.HeartbeatWriter(Heartbeat.RELAY, DB).beat()

    retention.clean_up(DB)

    assert Heartbeat.objects.using(DB).count() == 1


@pytest.mark.django_db(databases="__all__", transaction=True)
def test_the_overview_and_republish_say_that_nothing_is_kept(admin_client):
    call_command("republish", "--aggregate=a", f"--database={DB}", stdout=StringIO(), stderr=(said := StringIO()))

    assert "KEEP_SENT" in said.getvalue()
    assert "not kept, since KEEP_SENT is 0" in admin_client.get("/admin/outbox/overview/").text
