"""Writes events into the outbox, and wakes the relay at commit."""
