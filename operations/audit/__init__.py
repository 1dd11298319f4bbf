"""Checks the promises across the databases, Kafka and the gateway. `docs/audit.md` explains the method."""
