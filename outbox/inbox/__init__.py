"""From Kafka to the handlers, exactly once and in order."""
