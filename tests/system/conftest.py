import pytest

from stack.runtime import Stack


@pytest.fixture(scope="package")
def stack():
    """A whole stack of its own, with a deadline and retries short enough to wait for."""
    with Stack.temporary(
        settings={"ORDER_DEADLINE_SECONDS": "20", "OUTBOX_MAX_ATTEMPTS": "3", "OUTBOX_FIRST_RETRY_DELAY": "0.3"}
    ) as stack:
        stack.up()
        yield stack
