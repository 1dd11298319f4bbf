"""All that the relay asks of a Kafka client."""

from typing import Protocol

from outbox import broker
from outbox.conf import options
from outbox.errors import Unavailable
from outbox.relay.queries import Outgoing

BATCH_BYTES = 256 * 1024
# kafka-python's options and librdkafka's names for them, so that one setting serves both clients.
CONFLUENT_NAMES = {
    "client_id": "client.id",
    "metadata_max_age_ms": "topic.metadata.refresh.interval.ms",
    "reconnect_backoff_max_ms": "reconnect.backoff.max.ms",
    "security_protocol": "security.protocol",
    "sasl_mechanism": "sasl.mechanism",
    "sasl_plain_username": "sasl.username",
    "sasl_plain_password": "sasl.password",
    "ssl_cafile": "ssl.ca.location",
    "ssl_certfile": "ssl.certificate.location",
    "ssl_keyfile": "ssl.key.location",
    "ssl_password": "ssl.key.password",
    "ssl_crlfile": "ssl.crl.location",
    "compression_type": "compression.type",
    "batch_size": "batch.size",
    "linger_ms": "linger.ms",
    "retries": "retries",
}
# The relay's guarantees rest on these, so CONFLUENT_OPTIONS cannot change them. librdkafka has two names for some.
FIXED_PROPERTIES = {
    "acks",
    "request.required.acks",
    "partitioner",
    "enable.idempotence",
    "delivery.report.only.error",
    "delivery.timeout.ms",
    "message.timeout.ms",
    "queue.buffering.max.messages",
    "queue.buffering.max.kbytes",
}
# The options that Debezium's producer gets, and the connector's names for them.
DEBEZIUM_NAMES = {
    name: f"producer.override.{CONFLUENT_NAMES[name]}" for name in ("compression_type", "batch_size", "linger_ms")
}


class Refused(Exception):
    """The broker will not take this record, though it may take others."""


class TopicRefused(Refused):
    """The broker will take no record for this topic until someone has created it or allowed us to write."""


Outcome = Refused | Unavailable | None


class Producer(Protocol):
    """Places a record by Java's murmur2 of its key, as Debezium does, and waits for all in-sync replicas."""

    def look_up(self, topic: str) -> Outcome:
        """Ask for a topic, which makes some clusters create it. None means that it is there."""

    def send(self, events: list[Outgoing]) -> list[Outcome]:
        """Send the events side by side, in no order. None in an event's place is its own acknowledgement."""

    def is_stale(self) -> bool:
        """Whether a change to its topics calls for a new producer. Another thread asks this, even during a send."""

    def close(self) -> None:
        """Give up on whatever is unacknowledged."""


def connect() -> Producer:
    if options().publisher == "confluent-kafka":
        from outbox.relay.confluent import ConfluentProducer

        return ConfluentProducer()
    from outbox.relay.kafka_python import KafkaPythonProducer

    return KafkaPythonProducer()


def max_request_bytes() -> int:
    return broker.raised_record_bytes() or broker.DEFAULT_RECORD_BYTES
