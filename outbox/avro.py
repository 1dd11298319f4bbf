"""What a project needs to declare an Avro message."""

from outbox.messages.digits import Digits

__all__ = ["Digits"]
