"""From the outbox table to Kafka."""
