"""The steps of a replay. One process makes them, and any other takes over once that one has fallen silent."""

import time
import uuid
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any

import msgspec
from django.apps import apps
from django.db import IntegrityError, ProgrammingError, connections
from django.db.models import Exists, OuterRef
from django.db.models.functions import Now

from outbox.inbox import batch_size, envelopes, isolation
from outbox.inbox.consumers import Consumer
from outbox.inbox.current import time_of
from outbox.inbox.delivery import Delivery
from outbox.inbox.messages import REPLAYED, Message
from outbox.inbox.offsets import Fenced
from outbox.inbox.records import Record
from outbox.inbox.replay import control, selection
from outbox.inbox.watchdog import Watchdog
from outbox.kafka.client import Partition
from outbox.models import ParkedMessage, Replay
from outbox.publishing.replayed_output import OutputRefused
from outbox.transactions import atomic_with, shield_callbacks

TAKE_OVER_AFTER = timedelta(seconds=5)
WATCH_INTERVAL = 0.2

_COPY = f"""
    INSERT INTO outbox_replayedrecord
        (consumer, event_id, aggregate_type, aggregate_id, about, source, sequence, time, record)
    SELECT %s, * FROM unnest({"%s::text[], " * 4}%s::bigint[], %s::bigint[], %s::timestamptz[], %s::bytea[])
    ON CONFLICT DO NOTHING
"""

# By time, which keeps each partition's order and puts causes before their effects. But a republished event can lie
# behind its successors in Kafka, so each message also waits for the lower numbers of its aggregate. Unless a number
# comes twice: its producer was restored from a backup, and only the time tells.
_PUT_IN_ORDER = """
    WITH by_time AS (
        SELECT id, aggregate_type, aggregate_id, source, sequence, row_number() OVER (ORDER BY time, id) AS place,
            sequence = lag(sequence) OVER (PARTITION BY aggregate_type, aggregate_id, source ORDER BY sequence) AS twice
        FROM outbox_replayedrecord WHERE consumer = %s
    ), by_number AS (
        SELECT id, sequence, place, CASE WHEN sequence IS NULL OR bool_or(twice) OVER its_aggregate THEN place
            ELSE max(place) OVER (its_aggregate ORDER BY sequence, place) END AS earliest
        FROM by_time WINDOW its_aggregate AS (PARTITION BY aggregate_type, aggregate_id, source)
    )
    UPDATE outbox_replayedrecord SET position = ordered.position
    FROM (SELECT id, row_number() OVER (ORDER BY earliest, sequence, place) AS position FROM by_number) ordered
    WHERE outbox_replayedrecord.id = ordered.id
"""


class _Stopped(Fenced):
    """The replay needs a person."""


class Runner:
    def __init__(self, consumer: Consumer) -> None:
        self.id = uuid.uuid4().hex
        self.left_out: Counter[str] = Counter()
        self._consumer = consumer
        self._reading: Generator[None] | None = None

    def step(self) -> Replay | None:
        """Make one step, or else wait a moment. Return the replay as it was before."""
        replay = control.of(self._consumer).first()
        if not replay or replay.state == Replay.State.FINISHED:
            self.close()
        elif replay.error or not (replay.runner == self.id or self._has_fallen_silent()):
            self.close()
            time.sleep(WATCH_INTERVAL)
        else:
            with suppress(Fenced):
                self._advance(replay)
        return replay

    def close(self) -> None:
        if self._reading:
            self._reading.close()
        self._reading = None

    def _has_fallen_silent(self) -> bool:
        """Several processes may then try. The one that commits a step is the runner from then on."""
        return control.of(self._consumer).filter(progressed_at__lt=Now() - TAKE_OVER_AFTER).exists()

    def _advance(self, replay: Replay) -> None:
        try:
            if replay.state == Replay.State.RUNNING:
                self._run_a_batch(replay)
                return
            reading, self._reading = self._reading or self._read(replay), None
            with suppress(StopIteration):
                next(reading)
                self._reading = reading
        except _Stopped as cause:
            control.of(self._consumer).filter(pk=replay.pk).update(error=str(cause))

    @contextmanager
    def _holding(self, replay: Replay, *settings: str) -> Iterator[None]:
        """A transaction that commits only if the replay is still as this process last saw it."""
        as_seen = control.of(self._consumer).filter(pk=replay.pk, state=replay.state, done=replay.done)
        with atomic_with(self._consumer.using, *settings):
            if not as_seen.update(runner=self.id, progressed_at=Now()):
                raise Fenced
            yield

    def _read(self, replay: Replay) -> Generator[None]:
        """It starts again after any interruption, and a record that is copied a second time changes nothing."""
        consumer, times = self._consumer, dict[Partition, datetime]()
        self.left_out.clear()
        within = selection.extent(consumer, replay.since)
        if replay.empties and not within.is_everything:
            raise _Stopped("Kafka no longer has all that it would take to rebuild what --empty deletes.")
        with closing(selection.messages(consumer, replay.since, within, self.left_out)) as found:
            for batch in found:
                with self._holding(replay), connections[consumer.using].cursor() as sql:
                    gone = selection.forgotten(consumer, batch)  # Again, now that `forget` has to wait for us.
                    if rows := [_row(message, times, replay.since) for message in batch if message.id not in gone]:
                        sql.execute(_COPY, [consumer.name, *map(list, zip(*rows, strict=True))])
                yield
        try:
            with self._holding(replay, "statement_timeout = 0"):
                self._prepare(replay)
        except (IntegrityError, ProgrammingError, LookupError) as error:
            raise _Stopped(f"It cannot empty {', '.join(replay.empties)}: {error}") from error

    def _prepare(self, replay: Replay) -> None:
        consumer, database = self._consumer, connections[self._consumer.using]
        with database.cursor() as sql:
            sql.execute("ANALYZE outbox_replayedrecord")
            sql.execute(_PUT_IN_ORDER, [consumer.name])
            total = sql.rowcount
            for label in replay.empties:  # Without signals and cascades, which could reach what no handler rebuilds.
                sql.execute(f"DELETE FROM {database.ops.quote_name(apps.get_model(label)._meta.db_table)}")
        control.of(consumer).update(state=Replay.State.RUNNING, total=total, progressed_at=Now())

    def _run_a_batch(self, replay: Replay) -> None:
        consumer, records = self._consumer, control.records_of(self._consumer).order_by("position")

        def commit(positions: Sequence[int], watchdog: Watchdog, *, alone: bool) -> None:
            with self._holding(replay):
                if not replay.done:  # What an earlier replay has left parked is applied in this one.
                    control.parked_by(consumer).filter(Exists(records.filter(event_id=OuterRef("event_id")))).delete()
                # Read under the lock, since `forget` may have deleted some.
                taken = records.filter(position__range=(positions[0], positions[-1]))
                if rows := list(taken.values_list("event_id", "record")):
                    self._deliver(rows, replay.output, watchdog, alone=alone)
                control.of(consumer).update(done=positions[-1])
                shield_callbacks(consumer.using)
            replay.done = positions[-1]

        if batch := range(replay.done + 1, min(replay.done + batch_size.first(), replay.total) + 1):
            isolation.commit_or_isolate(consumer, batch, commit)
            return
        with self._holding(replay):
            control.finish(consumer)

    def _deliver(self, rows: list[tuple[str, Any]], output: str, watchdog: Watchdog, *, alone: bool) -> None:
        consumer = self._consumer
        messages = envelopes.read(consumer, [msgspec.msgpack.decode(packed, type=Record) for _, packed in rows])
        for message, (event_id, _) in zip(messages, rows, strict=True):
            message.id = event_id
        delivery = Delivery(consumer, (message.aggregate for message in messages), watchdog, guarded=alone)
        delivery.replay(messages, output)
        for message, error in delivery.failures:
            if isinstance(error, OutputRefused):
                raise _Stopped(str(error))
            if message.sequence == REPLAYED and not message.parked(consumer.name).passed:
                _hold_back_newer(consumer, message)
        delivery.save()


def _row(message: Message, times: dict[Partition, datetime], since: datetime) -> tuple[object, ...]:
    partition, own = (message.record.topic, message.record.partition), message.time or time_of(message.record) or since
    times[partition] = max(times.get(partition, own), own)
    packed = msgspec.msgpack.encode(message.record)
    return (
        message.id,
        *message.aggregate,
        message.about,
        message.numbered_by,
        message.sequence,
        times[partition],
        packed,
    )


def _hold_back_newer(consumer: Consumer, failed: Message) -> None:
    """A newer message that was failing already must not be retried ahead of the replayed ones. It starts afresh."""
    kind, key = failed.aggregate
    parked = ParkedMessage.objects.using(consumer.using).filter(consumer=consumer.name, replay="", out_of_turn=False)
    parked.filter(aggregate_type=kind, aggregate_id=key).update(
        state=ParkedMessage.State.WAITING, retry_at=None, attempts=0
    )
