"""The stand-in for the warehouse, which owns its topic. Run as a module, it creates that topic. Safe to repeat."""

import json
import os
import sys

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from stack.errors import StackError

TOPIC = "warehouse.stock-received"
PARTITIONS = 6
PATIENCE_SECONDS = 60


def create_topic(servers: str) -> None:
    admin = AdminClient({"bootstrap.servers": servers, "log_level": 4})
    try:
        admin.create_topics([NewTopic(TOPIC, PARTITIONS)], request_timeout=PATIENCE_SECONDS)[TOPIC].result()
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise StackError(f"Kafka did not create {TOPIC}: {error.args[0].str()}") from error


class Warehouse:
    """Writes as the other team does: plain JSON, with no key and no headers. It outlasts an outage of Kafka."""

    def __init__(self, servers: str) -> None:
        self._failures: list[KafkaError] = []
        self._producer = Producer(
            {"bootstrap.servers": servers, "message.timeout.ms": 0, "reconnect.backoff.max.ms": 1000, "log_level": 0}
        )

    def deliver(self, delivery_id: str, sku: str, quantity: int) -> None:
        value = json.dumps({"delivery_id": delivery_id, "sku": sku, "quantity": quantity}).encode()
        self._producer.produce(TOPIC, value, on_delivery=lambda error, _: self._failures.extend(filter(None, [error])))

    def flush(self) -> None:
        """Returns once Kafka has every delivery."""
        if self._producer.flush(PATIENCE_SECONDS) or self._failures:
            reason = self._failures[0].str() if self._failures else f"no answer within {PATIENCE_SECONDS} s"
            raise StackError(f"Kafka did not take the warehouse's deliveries: {reason}")


if __name__ == "__main__":  # How the Compose stack gets the topic.
    try:
        create_topic(os.environ["KAFKA_BOOTSTRAP_SERVERS"])
    except StackError as failure:
        sys.exit(str(failure))
