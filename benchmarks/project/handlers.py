import secrets
from dataclasses import dataclass
from typing import Self

from benchmarks.project.models import Effect
from benchmarks.work import AGGREGATE_TYPE, AGGREGATES, PAYLOAD_BYTES
from outbox import Consumer, Event

consumer = Consumer("effects")
bulk_consumer = Consumer("effects-in-bulk")


@dataclass(frozen=True)
class Sampled(Event, aggregate=AGGREGATE_TYPE, key="name"):
    round: str
    name: str
    filler: str

    @classmethod
    def number(cls, number: int) -> Self:
        name = f"a{number % AGGREGATES:04}"
        room = PAYLOAD_BYTES - len('{"round":"000001","name":"","filler":""}') - len(name)
        return cls(f"{number // AGGREGATES + 1:06}", name, secrets.token_urlsafe(room)[:room])


@consumer.on(Sampled)
def record(event: Sampled) -> None:
    Effect.objects.create(name=event.name, number=int(event.round))


@bulk_consumer.on(Sampled, batch=True)
def record_all(events: list[Sampled]) -> None:
    Effect.objects.bulk_create(Effect(name=event.name, number=int(event.round)) for event in events)
