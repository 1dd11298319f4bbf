"""What all four consumers have in common: the messages, the work, and the moment of death."""

import os
import signal
import time
from collections.abc import Callable

TOPIC = "outbox.event.lab"
MESSAGES = 5000
WORK_SECONDS = 0.002
POLL_SIZE = 100
KILL_AFTER = 1150

# Nothing here is unique, so the table keeps every repeat.
SCHEMA = "CREATE TABLE effects (consumer text, life int, number int, at timestamptz DEFAULT clock_timestamp())"


def work(number: int, execute: Callable[[str, list[str | int]], object]) -> None:
    """Handle one message. Its effect is a row."""
    consumer, life = os.environ["LAB_CONSUMER"], int(os.environ["LAB_LIFE"])
    time.sleep(WORK_SECONDS)
    execute("INSERT INTO effects (consumer, life, number) VALUES (%s, %s, %s)", [consumer, life, number])
    if life == 1 and number == KILL_AFTER:
        os.kill(os.getpid(), signal.SIGKILL)  # Sent from outside, it would land a few messages late.
