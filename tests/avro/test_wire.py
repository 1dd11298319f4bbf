"""Producers and consumers of different ages, with a real registry between them."""

import base64
import json
import logging
import socket
import time
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError
from django.db import transaction
from hypothesis import given
from hypothesis import strategies as st

from outbox import Consumer, PermanentError, Unavailable, publish
from outbox.conf import options
from outbox.db.aliases import databases
from outbox.inbox import batches
from outbox.inbox.records import Record
from outbox.kafka import broker
from outbox.messages import codecs
from outbox.models import Offset, OutboxEvent, ParkedMessage
from stack.proxy import Proxy
from tests.avro.answers import answering

DB = "orders"
pytestmark = pytest.mark.django_db(databases=databases())


@pytest.fixture
def deploy(package):
    def deploy(*fields, **line):
        kind = package.sold(*fields, **line)
        package.schemas("register")
        return kind

    return deploy


@pytest.fixture
def proxy(configure):
    with Proxy(options().schema_registry_url) as proxy:
        configure(SCHEMA_REGISTRY_URL=proxy.url)
        yield proxy


def encoded(message):
    return codecs.encode(message, DB)[1]


def consume(kind, payload, content_type=codecs.AVRO):
    """Put one record through a new consumer's inbox, and return what its handler got."""
    consumer, handled = Consumer(uuid.uuid4().hex, using=DB), []
    consumer.on(kind)(lambda message: handled.append(message))
    topic = broker.topic("sale")
    Offset.objects.using(DB).create(consumer=consumer.name, topic=topic, partition=0, next_offset=0)
    headers = [("ce_id", b"1"), ("ce_type", b"Sold"), ("content-type", content_type.encode())]
    batches.consume(consumer, [Record(topic, 0, 0, b"a", payload, headers)], {(topic, 0): 0})
    return handled


def test_every_type_arrives_exactly_as_it_was_sent(package):
    sales = package.write("""
        Size = StrEnum("Size", "small large")
        @record
        class Line: price: Money; size: Size = Size.small
        @record
        class Sold(Base):
            id: UUID; at: datetime; on: date; count: int; weight: float; paid: bool
            lines: tuple[Line, ...]; gift: Line | None; tip: Money | None = Decimal(1)
    """)
    package.schemas("register")
    money = st.integers(1 - 10**18, 10**18 - 1).map(lambda cents: Decimal(cents).scaleb(-2))
    lines = st.builds(sales.Line, price=money, size=st.sampled_from(sales.Size))
    fields = {
        "name": st.text(),
        "at": st.datetimes(timezones=st.just(UTC)),
        "count": st.integers(-(2**63), 2**63 - 1),
        "weight": st.floats(allow_nan=False),
        "lines": st.lists(lines).map(tuple),
        "gift": st.none() | lines,
        "tip": st.none() | money,
    }

    @given(st.builds(sales.Sold, **fields))
    def survives(sold):
        assert codecs.decode(*codecs.encode(sold, DB), sales.Sold) == sold

    survives()


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        *[("Money", Decimal(text)) for text in ("1.005", "1E+16", "NaN", "Infinity")],
        ("Money", 9.99),
        ("int", 2**63),
        ("int", True),
        ("str", None),
        ("str", "\ud800"),
        ("UUID", "kettle"),
        ("datetime", datetime.fromisoformat("2026-01-01T12:00")),
        ("date", datetime(2026, 1, 1, tzinfo=UTC)),
        ("tuple[str, ...]", "abc"),
        ("Line", date(2026, 1, 1)),
    ],
)
@transaction.atomic(using=DB)
def test_a_value_that_does_not_fit_fails_its_writer(package, hint, value):
    with pytest.raises(ValueError, match=r"Sold\.x "):
        publish(package.sold(f"x: {hint}")(x=value), using=DB)


def test_old_and_new_code_publish_side_by_side_and_read_each_other(deploy):
    old = deploy("price: Money", "fax: str = 'none'")
    new = deploy("tip: Money = Decimal('1.28')", "price: Money", "lines: tuple[Line, ...] = ()")
    from_old, from_new = old(price=Decimal("9.990"), fax="123"), new(price=Decimal(5), tip=Decimal(2))

    assert consume(new, encoded(from_old)) == [new(price=Decimal("9.99"), tip=Decimal("1.28"))]
    assert consume(old, encoded(from_new)) == [old(price=Decimal(5), fax="none")]


def test_json_from_before_the_switch_is_still_read(deploy):
    sold = deploy("price: Money")

    assert consume(sold, b'{"price": "9.99"}', codecs.JSON) == [sold(price=Decimal("9.99"))]


def test_the_registry_refuses_what_breaks_a_version_that_was_deployed_but_never_saved(deploy):
    deploy("customer_id: int")

    with pytest.raises(CommandError, match=r"refuses .*Sold under FULL_TRANSITIVE"):
        deploy("buyer_id: int")


@transaction.atomic(using=DB)
def test_publishing_needs_a_stored_id_and_no_registry(package, proxy, django_assert_num_queries):
    sold = package.sold()
    with pytest.raises(ImproperlyConfigured, match="schemas register"):
        publish(sold(), using=DB)
    package.schemas("register")
    proxy.cut()

    publish(sold(), using=DB)
    with django_assert_num_queries(1, connection=transaction.get_connection(DB)):
        publish(sold(), using=DB)

    assert list(OutboxEvent.objects.using(DB).values_list("content_type", flat=True)) == ["application/avro"] * 2
    assert proxy.refused == 0


def test_a_consumer_waits_for_the_registry_only_until_it_has_the_schema(proxy, deploy):
    sold = deploy()
    proxy.cut()
    with pytest.raises(Unavailable):
        consume(sold, encoded(sold()))
    assert Offset.objects.using(DB).get().next_offset == 0
    assert not ParkedMessage.objects.using(DB).exists()

    proxy.heal()
    assert consume(sold, encoded(sold())) == [sold()]
    proxy.cut()
    assert consume(sold, encoded(sold())) == [sold()]


@pytest.mark.parametrize("status", [200, 401, 403, 404, 500, 503])
def test_a_registry_that_answers_badly_is_an_outage_and_its_password_stays_secret(package, configure, caplog, status):
    caplog.set_level(logging.DEBUG, "httpx2")
    with answering(status) as (address, authorizations):
        configure(SCHEMA_REGISTRY_URL=f"http://shop:hunter%402@{address}")
        with pytest.raises(Unavailable) as outage:
            consume(package.sold(), b"\0\0\0\0\1\2a")

    assert authorizations == ["Basic " + base64.b64encode(b"shop:hunter@2").decode()]
    assert address in caplog.text
    assert "hunter" not in f"{caplog.text} {outage.value} {outage.value.__cause__} {options()}"


HUGE = b"\xfe" + b"\xff" * 7 + b"\x7f"


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda good: b"\0\x7f\xff\xff\xff" + good[5:], "the registry has no schema"),
        (lambda good: b"\0\xff\xff\xff\xff" + good[5:], "framing"),
        (lambda good: b'{"name": "a"}', "framing"),
        (lambda good: None, "too short"),
        (lambda good: good[:-1], "does not follow"),
        (lambda good: good + b"\0", "goes on after"),
        (lambda good: good[:5] + HUGE, "does not follow"),
        (lambda good: good[:-1] + HUGE, "does not follow"),
        (lambda good: good[:7] + b"\x80\x80\x40" + b"\x7f" * 2**19 + b"\0", "more than 18 digits"),
    ],
    ids=["unknown id", "negative id", "json", "null", "cut", "trailing", "long text", "long array", "long decimal"],
)
def test_what_can_never_be_read_is_a_dead_letter_at_once(deploy, spoil, reason):
    sold = deploy("price: Money", "lines: tuple[Line, ...] = ()")
    payload = spoil(encoded(sold(price=Decimal(1))))

    assert consume(sold, payload) == []

    parked = ParkedMessage.objects.using(DB).get()
    assert (parked.state, parked.attempts) == ("dead", 1)
    assert reason in parked.error
    assert codecs.display(codecs.AVRO, payload).removesuffix(": the record is a tombstone.") == repr(payload)


def test_a_record_of_another_type_is_refused_even_if_its_fields_fit(package):
    sales = package.write("@record\nclass Sold(Base): pass\n@record\nclass Refunded(Base): pass")
    package.schemas("register")

    with pytest.raises(PermanentError, match="is that of Refunded"):
        codecs.decode(codecs.AVRO, encoded(sales.Refunded()), sales.Sold)


def test_a_payload_is_shown_decoded_or_promptly_with_the_reason_why_not(deploy, configure):
    payload = encoded(deploy("price: Money")(price=Decimal("9.9")))
    assert json.loads(codecs.display(codecs.AVRO, payload)) == {"name": "a", "price": "9.90"}

    with socket.create_server(("127.0.0.1", 0)) as silent:
        configure(SCHEMA_REGISTRY_URL=f"http://127.0.0.1:{silent.getsockname()[1]}")
        started = time.monotonic()
        assert "registry is unreachable" in codecs.display(codecs.AVRO, payload)
        assert time.monotonic() - started < 5
