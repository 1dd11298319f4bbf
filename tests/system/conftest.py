import pytest

from stack.runtime import Stack


@pytest.fixture(scope="session")
def stack():
    """A whole stack of its own, with a deadline short enough to wait for."""
    with Stack.temporary(settings={"ORDER_DEADLINE_SECONDS": "20"}) as stack:
        stack.up()
        yield stack
