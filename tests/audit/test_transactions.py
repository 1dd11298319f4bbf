"""Somebody writes to the shop's topics in Kafka transactions. Consumers see only what is committed."""

import uuid
from contextlib import closing

import pytest
from kafka import KafkaProducer

from outbox.kafka import broker
from tests.audit.world import MARKS, about, audit, open_world, sql
from tests.support import kafka
from tests.support.waiting import eventually

pytestmark = MARKS


@pytest.fixture(scope="module")
def stages(request):
    with open_world(request) as world:
        options = broker.client_options(transactional_id=uuid.uuid4().hex)
        with closing(KafkaProducer(**options)) as producer:
            producer.init_transactions()
            yield dict(live(world, producer))


def live(world, producer):
    first = world.order()
    world.settle()
    real = world.record(first, "OrderCreated")

    def forge(key):
        producer.begin_transaction()
        headers = list((dict(real.headers) | {"ce_id": str(uuid.uuid4()).encode()}).items())
        producer.send(real.topic, real.value, key.encode(), headers).get(timeout=30)

    def wait_for_the_marker():
        return eventually(lambda: stable_end(real.topic) == kafka.size(real.topic, servers))

    servers = broker.client_options()["bootstrap_servers"]
    forge(first)
    behind = world.order()
    world.relay()
    yield "open", (behind, audit())

    producer.abort_transaction()
    wait_for_the_marker()
    world.settle()
    forge(stranger := str(uuid.uuid4()))
    producer.abort_transaction()
    wait_for_the_marker()
    sql("payments", "UPDATE outbox_offset SET next_offset = %s WHERE topic = %s", stable_end(real.topic), real.topic)
    yield "aborted", (stranger, audit())

    forge(stranger)
    producer.commit_transaction()
    wait_for_the_marker()
    yield "committed", (stranger, audit())


def stable_end(topic):
    return kafka.size(topic, broker.client_options()["bootstrap_servers"], isolation_level="read_committed")


def test_an_open_transaction_only_holds_up_what_is_behind_it(stages):
    behind, report = stages["open"]
    assert report["violations"] == 0, report["offenders"]
    assert any("has yet to read OrderCreated" in line for line in about(report, behind, "in_flight"))


def test_aborted_records_and_markers_are_no_events(stages):
    _, report = stages["aborted"]
    assert (report["result"], report["offenders"]) == ("clean", [])


def test_a_committed_record_counts(stages):
    stranger, report = stages["committed"]
    assert any("no transaction committed it" in line for line in about(report, stranger))
