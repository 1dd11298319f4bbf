"""Avro in Confluent's framing. Only a process that comes to need Avro imports these modules."""
