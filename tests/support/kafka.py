from contextlib import closing

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from outbox.kafka import broker
from tests.support.waiting import eventually


def admin():
    return closing(KafkaAdminClient(**broker.client_options()))


def read_all(topic, **options):
    """Every record of the topic, in the order of each partition."""
    with closing(KafkaConsumer(**broker.client_options(fetch_max_wait_ms=50) | options)) as kafka:
        partitions = [TopicPartition(topic, number) for number in kafka.partitions_for_topic(topic) or ()]
        if not partitions:
            return []
        kafka.assign(partitions)
        kafka.seek_to_beginning()
        ends, records = kafka.end_offsets(partitions), []

        def at_end():
            for batch in kafka.poll(timeout_ms=100, max_records=10_000).values():
                records.extend(batch)
            return all(kafka.position(partition) >= end for partition, end in ends.items())

        eventually(at_end, interval=0)
        return records


def produce(records, **options):
    """Write records as they are, past the outbox."""
    broker.create_topics({record.topic for record in records})
    with closing(KafkaProducer(**broker.client_options(enable_idempotence=False, linger_ms=50, **options))) as producer:
        futures = [producer.send(r.topic, r.value, r.key, r.headers, r.partition) for r in records]
        for future in futures:
            future.get(timeout=30)


def size(topic, servers, **options):
    with closing(KafkaConsumer(bootstrap_servers=servers, **options)) as kafka:
        partitions = [TopicPartition(topic, number) for number in kafka.partitions_for_topic(topic) or ()]
        return sum(kafka.end_offsets(partitions).values()) if partitions else 0


def delete_records(topic, before):
    with admin() as client:
        client.delete_records({TopicPartition(topic, 0): before})
