"""A durable stand-in for the Avro part of Confluent's Schema Registry. For development and tests only."""
