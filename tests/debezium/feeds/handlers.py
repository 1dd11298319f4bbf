import os
import signal
import struct
from dataclasses import astuple, dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path

from django.db import transaction

from outbox import Consumer, current_record

from .models import Effect

# How many effects of one feed bring on a SIGKILL. Each strikes once, and leaves a file.
BEFORE_COMMIT, AFTER_COMMIT = 25, 55


@dataclass
class Click:
    page: str
    times: int


@dataclass
class Invoice:
    number: str
    total: Decimal
    due: date
    note: str = ""


@dataclass
class Parcel:
    id: int
    city: str


@dataclass
class Reading:
    sensor: int
    celsius: float


@dataclass
class Account:
    id: int
    name: str | None
    balance: Decimal
    opened: date
    seen: datetime
    changed: datetime


class Packed:
    content_type = "application/octet-stream"

    def encode(self, event):
        return struct.pack(">Hd", event.sensor, event.celsius)

    def decode(self, data, kind):
        return kind(*struct.unpack(">Hd", data))


consumer = Consumer("feeds")


@consumer.on_topic("web.clicks", Click)
@consumer.on_topic("billing.invoices", Invoice, format="avro", unique="number")
@consumer.on_topic("parcels.binary", Parcel, format="cloudevents")
@consumer.on_topic("parcels.structured", Parcel, format="cloudevents", type="com.acme.parcel.sent")
@consumer.on_topic("plant.readings", Reading, format=Packed())
def take(value):
    apply(*astuple(value) if value else ["tombstone"])


@consumer.on_topic("enveloped.public.accounts", Account, format="debezium")
@consumer.on_topic("bare.public.accounts", Account, format="debezium")
def follow(change):
    apply(change.op, *astuple(change.after) if change.after else [change.before.id])


def apply(*fields):
    record = current_record()
    Effect.objects.create(feed=record.topic, key=(record.key or b"").decode(), received="|".join(map(str, fields)))
    count = Effect.objects.filter(feed=record.topic).count()
    if count == BEFORE_COMMIT:
        die_once(f"{record.topic} before")
    if count == AFTER_COMMIT:
        transaction.on_commit(partial(die_once, f"{record.topic} after"))


def die_once(name):
    if not (mark := Path("deaths", name)).exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
