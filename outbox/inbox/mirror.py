"""Copies a consumer's offsets to its Kafka group, for monitoring tools. Nothing depends on the copy."""

import time
from contextlib import suppress

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError

from outbox.inbox.offsets import Positions
from outbox.kafka import broker
from outbox.kafka.client import Member

INTERVAL = 1.0


class Mirror:
    def __init__(self) -> None:
        self.copied: Positions = {}
        self._next_copy = 0.0

    def copy_if_due(self, kafka: Member, positions: Positions) -> None:
        """Does not wait for Kafka's answer."""
        if positions and positions != self.copied and time.monotonic() >= self._next_copy:
            self.copied, self._next_copy = dict(positions), time.monotonic() + INTERVAL
            with suppress(KafkaError):
                kafka.commit_async(_as_kafka(self.copied), callback=self._on_answer)

    def copy_now(self, kafka: Member, positions: Positions) -> None:
        if positions:
            with suppress(KafkaError):
                kafka.commit(_as_kafka(positions), timeout_ms=broker.REQUEST_MS)

    def forget(self) -> None:
        self.copied = {}

    def _on_answer(self, _: object, response: object) -> None:
        if isinstance(response, Exception):
            self.forget()


def _as_kafka(positions: Positions) -> dict[TopicPartition, OffsetAndMetadata]:
    return {TopicPartition(*partition): OffsetAndMetadata(offset, "", -1) for partition, offset in positions.items()}
