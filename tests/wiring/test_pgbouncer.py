import pytest

from outbox.models import OutboxEvent
from tests.outbox.tally import DB, stream, write
from tests.outbox.test_pgbouncer import _through_pgbouncer, session_state  # noqa: F401

pytestmark = pytest.mark.slow


def test_a_queryset_can_be_iterated_outside_a_transaction():
    """Django's admin does this for every select box."""
    write(*stream(names=1, length=10))
    numbers = OutboxEvent.objects.using(DB).order_by("sequence").values_list("sequence", flat=True)

    assert list(numbers.iterator(chunk_size=2)) == list(range(1, 11))


def test_no_statement_is_left_prepared_on_a_shared_connection():
    for _ in range(10):
        write(*stream(names=1, length=1))
        assert OutboxEvent.objects.using(DB).exists()

    assert session_state() == set()
