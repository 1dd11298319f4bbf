"""The runbook's one repair by hand, followed step by step."""

import uuid
from contextlib import closing

import pytest
from kafka import KafkaProducer

from outbox import Consumer, Unavailable, broker, consumers
from outbox.inbox.reader import Reader
from outbox.models import Offset
from tests.outbox.tally import DB, Counted, record, sql
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.kafka, pytest.mark.django_db(databases=[DB], transaction=True)]


class NotUtf8(str):
    def encode(self, *_):
        return b"\xff"


def test_a_consumer_gets_past_an_unparsable_record_once_its_stored_offset_is_moved(settings, monkeypatch):
    prefix, handled, pauses = f"t{uuid.uuid4().hex[:12]}.", [], []
    settings.OUTBOX = settings.OUTBOX | {"TOPIC_PREFIX": prefix, "GROUP_PREFIX": prefix, "PARTITIONS": 1}
    monkeypatch.setattr(consumers, "registry", {})
    consumer, topic = Consumer("tally", using=DB), broker.topic("tally")

    @consumer.on(Counted)
    def count(event):
        handled.append(event.name)

    def read_until(done):
        def step():
            try:
                reader.run_once()
            except Unavailable as pause:
                pauses.append(str(pause))
            return done()

        with closing(Reader(consumer)) as reader:
            eventually(step)

    broker.create_topics([topic])
    with closing(KafkaProducer(**broker.client_options())) as producer:
        for sent in (record("before", 1), record("bad", 1)._replace(headers=[(NotUtf8("x"), b"")]), record("after", 1)):
            producer.send(topic, sent.value, sent.key, sent.headers).get(10)
    read_until(lambda: pauses and handled)
    assert "CorruptRecordError" in pauses[0]
    assert Offset.objects.using(DB).get().next_offset == 1

    sql("UPDATE outbox_offset SET next_offset = next_offset + 1")

    read_until(lambda: handled == ["before", "after"])
