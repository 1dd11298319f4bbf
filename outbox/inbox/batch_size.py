"""How many messages a consumer takes in one transaction."""

from outbox.conf import options

USUAL, LARGEST = 200, 1000
TARGET_SECONDS = 0.3  # A batch holds its handlers' locks until it commits.


def first() -> int:
    return options().consumer_batch_size or USUAL


def after(size: int, *, handled: int, seconds: float) -> int:
    """Unless CONSUMER_BATCH_SIZE fixes it, it grows during a backlog for as long as the handlers are quick."""
    if options().consumer_batch_size or handled < size:
        return first()
    return max(USUAL, min(int(size * TARGET_SECONDS / seconds), 2 * size, LARGEST))
