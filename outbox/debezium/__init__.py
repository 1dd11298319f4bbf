"""Debezium as the relay: setting it up, watching it, and learning what it has sent."""
