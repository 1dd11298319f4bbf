import logging
import time
from collections import defaultdict, deque
from contextlib import suppress

from opentelemetry.trace import SpanKind

from outbox import holds, tracing
from outbox.conf import options
from outbox.db.frozen import Reaper
from outbox.errors import Unavailable
from outbox.kafka import broker
from outbox.models import Heartbeat
from outbox.relay import queries
from outbox.relay.producers import Refused, TopicRefused
from outbox.relay.publisher import Publisher
from outbox.relay.queries import Outgoing
from outbox.runtime.heartbeats import heartbeat_of
from outbox.transactions import atomic_with

logger = logging.getLogger(__name__)

# Seconds after which a cycle starts no further send round, so that one busy aggregate cannot hog its shards.
CYCLE_BUDGET = 1.0
# A search of a backlog that finds no other aggregate is followed by this many times as long without one.
SEARCH_PAUSE = 5


class Relay:
    """Moves one database's events to Kafka. Any number can run at once, in any processes."""

    def __init__(self, using: str) -> None:
        self.using = using
        self.behind = False  # Whether the last cycle may have left events that it could have sent.
        self._publisher = Publisher()
        self._heartbeat = heartbeat_of(Heartbeat.RELAY, using)
        self._next_requeue = self._next_search = 0.0
        self._cluster_id = ""
        self._reaper = Reaper(using)

    def run_once(self) -> int:
        """Relay one batch, and return how many events Kafka took or refused. Raises Unavailable if it is down."""
        self._reaper.run_if_due()
        if time.monotonic() >= self._next_requeue:
            queries.requeue_due(self.using)
            self._next_requeue = time.monotonic() + options().poll_interval / 2
        with atomic_with(self.using, *queries.SETTINGS):
            holds.require_free(self.using)  # In here, so that no restore can commit between this and the read.
            may_search = time.monotonic() >= self._next_search
            events, more, wasted = queries.claim(self.using, options().relay_batch_size, may_search)
            if wasted:
                self._next_search = time.monotonic() + min(wasted, CYCLE_BUDGET) * SEARCH_PAUSE
            settled, outage = self._send(events)
        self.behind = more or settled < len(events)
        if outage:
            raise outage  # Only now, so that what Kafka did acknowledge stays marked as sent.
        if settled and not self._cluster_id:
            with suppress(Unavailable):
                self._cluster_id = broker.cluster_id()
                holds.note_cluster(self.using, self._cluster_id)
        self._heartbeat.beat()
        return settled

    def close(self) -> None:
        self._publisher.close()

    def _send(self, events: list[Outgoing]) -> tuple[int, Unavailable | None]:
        """Send in rounds that hold one event of each aggregate.

        After a failed record, the client can still deliver later ones. So an event is never in flight until Kafka has
        acknowledged its predecessor.
        """
        queues: dict[tuple[str, bytes], deque[Outgoing]] = defaultdict(deque)
        for event in events:
            queues[event.topic, event.key].append(event)
        waiting = list(queues.values())
        sent, refused, outage = [], 0, None
        deadline = time.monotonic() + CYCLE_BUDGET
        while waiting and not outage and time.monotonic() < deadline:
            in_flight = [queue.popleft() for queue in waiting]
            started, traced = time.time_ns(), tracing.is_on()
            for queue, event, outcome in zip(waiting, in_flight, self._publisher.send(in_flight), strict=True):
                if outcome is None:
                    sent.append(event)
                    if traced:
                        _report(event, started)
                elif isinstance(outcome, Refused):
                    _report(event, started, outcome)
                    queries.mark_refused(
                        self.using, event, str(outcome), its_fault=not isinstance(outcome, TopicRefused)
                    )
                    refused += 1
                    queue.clear()
                else:
                    outage = outcome
            waiting = [queue for queue in waiting if queue]
        if sent:
            queries.mark_sent(self.using, sent)
        self._heartbeat.count(events=len(sent), failures=refused)
        return len(sent) + refused, outage


def _report(event: Outgoing, started: int, refusal: Refused | None = None) -> None:
    """Add the send to the event's own trace. Its header goes out as stored, so a consumer's span is a sibling."""
    headers = {name: value.decode() for name, value in event.headers}
    aggregate_type = headers["ce_source"].removeprefix("/").partition("/")[0]
    with (
        tracing.continued(headers["traceparent"]),
        tracing.about(
            {"event_id": headers["ce_id"], "aggregate_type": aggregate_type, "aggregate_id": event.key.decode()}
        ),
        tracing.span(f"send {headers['ce_type']}", SpanKind.CLIENT, started=started) as span,
    ):
        if refusal:
            tracing.blame(span, refusal)
            logger.error("Kafka refused an event of %s %r: %s", event.topic, event.key.decode(), refusal)
