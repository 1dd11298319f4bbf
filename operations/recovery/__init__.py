"""Reconciles databases that have gone back in time with Kafka, the other services and the gateway.

What Kafka holds has been acted on, so a restored service takes its own lost events as fact. Where it has since used
their numbers again, the first event stands and the second is withdrawn.
"""
