import math
import time
from contextlib import suppress

from kafka import KafkaProducer, errors
from kafka.producer.future import FutureRecordMetadata

from outbox import broker
from outbox.conf import options
from outbox.errors import Unavailable
from outbox.relay.queries import Outgoing

# The broker is up, and objects to this record or to its topic.
_TOPIC_REFUSALS = (errors.InvalidTopicError, errors.TopicAuthorizationFailedError)
_REFUSALS = (
    errors.CorruptRecordError,
    errors.InvalidRecordError,
    errors.MessageSizeTooLargeError,
    errors.RecordListTooLargeError,
    *_TOPIC_REFUSALS,
)


class Refused(Exception):
    """The broker will not take this record, though it may take others."""


class TopicRefused(Refused):
    """The broker will take no record for this topic until someone has created it or allowed us to write."""


Outcome = Refused | Unavailable | None


class Publisher:
    """Sends records through kafka-python. It connects on first use, since a producer does not survive a fork."""

    def __init__(self) -> None:
        self._producer: KafkaProducer | None = None
        self._topics: set[str] = set()

    def send(self, events: list[Outgoing]) -> list[Outcome]:
        """Send the events side by side, in no order. None in an event's place means that Kafka has it."""
        try:
            with broker.reachable():
                outcomes = self._send(events)
                if len(events) > 1 and not any(isinstance(outcome, Unavailable) for outcome in outcomes):
                    self._find_culprits(events, outcomes)
        except Unavailable as outage:
            outcomes = [outage] * len(events)
        if any(isinstance(outcome, Unavailable) for outcome in outcomes):
            self.close()  # Or it would go on retrying in the background what the relay is about to send again.
        return outcomes

    def close(self) -> None:
        producer, self._producer, self._topics = self._producer, None, set()
        # While records are outstanding, close() raises and leaves its thread running. They expire by the send timeout.
        for _ in range(math.ceil(options().send_timeout) + 1):
            with suppress(errors.KafkaError):
                if producer is not None:
                    producer.close(timeout=1)
                return

    def _find_culprits(self, events: list[Outgoing], outcomes: list[Outcome]) -> None:
        """One bad record fails its whole batch, so only a record that fails alone is to blame."""
        deadline = time.monotonic() + options().send_timeout / 2  # Well before PostgreSQL takes the relay for frozen.
        for index, outcome in enumerate(outcomes):
            if type(outcome) is Refused:
                in_time = time.monotonic() < deadline
                outcomes[index] = self._send([events[index]])[0] if in_time else Unavailable(f"Kafka: {outcome}")

    def _send(self, events: list[Outgoing]) -> list[Outcome]:
        producer = self._producer = self._producer or _connect()
        unusable = self._prepare(producer, {event.topic for event in events} - self._topics)
        results = []
        for event in events:
            try:
                results.append(
                    unusable.get(event.topic) or producer.send(event.topic, event.value, event.key, event.headers)
                )
            except _REFUSALS as refusal:
                results.append(_refused(refusal))
        # flush() also returns when sends have failed, and raises when it has only split a batch that was too large.
        # So nothing counts but a record's own acknowledgement.
        deadline = time.monotonic() + options().send_timeout
        for result in results:
            while not (isinstance(result, Refused) or result.is_done) and (left := deadline - time.monotonic()) > 0:
                with suppress(errors.KafkaTimeoutError, errors.UnknownError):
                    producer.flush(left)
        return [result if isinstance(result, Refused) else _outcome(result) for result in results]

    def _prepare(self, producer: KafkaProducer, topics: set[str]) -> dict[str, TopicRefused]:
        """Make sure that these topics exist, and return those that cannot be written to."""
        if not topics:
            return {}
        missing = broker.create_topics(topics)
        unusable = {}
        for topic in topics:
            try:
                producer.partitions_for(topic)  # Some clusters create a topic only when it is first asked for.
                self._topics.add(topic)
            except (errors.KafkaTimeoutError, *_REFUSALS) as error:
                if isinstance(error, errors.KafkaTimeoutError) and topic not in missing:
                    raise
                unusable[topic] = TopicRefused(f"The topic {topic} is missing and cannot be created: {error}")
        return unusable


def _connect() -> KafkaProducer:
    timeout_ms = round(options().send_timeout * 1000)
    return KafkaProducer(
        **broker.client_options(
            acks="all",
            # The relay keeps the order itself, and the idempotent producer is unusable after one refused record.
            enable_idempotence=False,
            linger_ms=timeout_ms // 10,  # Batches fill up until flush() sends them.
            batch_size=256 * 1024,
            max_request_size=max(2**20, options().max_payload_bytes + 2**15),
            max_block_ms=timeout_ms // 2,
            request_timeout_ms=timeout_ms * 8 // 10,
            delivery_timeout_ms=timeout_ms,
            metrics_enabled=False,
        )
    )


def _outcome(future: FutureRecordMetadata) -> Outcome:
    if future.succeeded():
        return None
    if isinstance(future.exception, _REFUSALS):
        return _refused(future.exception)
    return Unavailable(f"Kafka: {future.exception or 'no acknowledgement in time'}")


def _refused(error: Exception) -> Refused:
    return (TopicRefused if isinstance(error, _TOPIC_REFUSALS) else Refused)(str(error))
