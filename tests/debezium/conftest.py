import pytest

from stack.runtime import Stack
from tests.support.shop import Shop


@pytest.fixture(scope="package")
def shop():
    with Stack.temporary() as stack:
        stack.up(relay="debezium")
        yield Shop(stack)
