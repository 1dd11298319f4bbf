"""Print topics as JSON lines, with none of our code: `python read_topics.py BROKERS REGISTRY_URL TOPIC_PREFIX`."""

import json
import sys

from cloudevents.core.bindings.kafka import KafkaMessage, from_binary
from cloudevents.core.formats.json import JSONFormat
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

brokers, registry_url, prefix = sys.argv[1:]
deserialize = AvroDeserializer(SchemaRegistryClient({"url": registry_url}))
consumer = Consumer(
    {"bootstrap.servers": brokers, "group.id": "outsider", "enable.auto.commit": False, "enable.partition.eof": True}
)
topics = consumer.list_topics(timeout=10).topics
unread = {(name, number) for name in topics if name.startswith(prefix) for number in topics[name].partitions}
consumer.assign([TopicPartition(name, number, OFFSET_BEGINNING) for name, number in unread])

while unread:
    record = consumer.poll()
    if error := record.error():
        assert error.code() == KafkaError._PARTITION_EOF, error
        unread.discard((record.topic(), record.partition()))
        continue
    event = from_binary(KafkaMessage(dict(record.headers()), record.key(), record.value()), JSONFormat())
    line = {"topic": record.topic(), "type": event.get_type(), "source": event.get_source()}
    if event.get_datacontenttype() == "application/avro":
        line["data"] = deserialize(record.value(), SerializationContext(record.topic(), MessageField.VALUE))
    print(json.dumps(line, default=repr))
consumer.close()
