"""The shop moves between two of the audit's queries, at the worst moment: as its second look ends."""

from itertools import count
from unittest.mock import patch

import pytest

from operations.audit import databases
from outbox.inbox import batches, consumers
from outbox.models import ParkedMessage
from tests.audit.world import MARKS, audit, open_world, sql

pytestmark = MARKS


@pytest.fixture(scope="module")
def reports(request):
    with open_world(request) as world:
        world.order()
        world.relay()
        woken = audit_interrupted_by(world.settle)

        world.order()
        with patch("inventory.services.sell", side_effect=ValueError("broken")):
            world.settle()
        sql("inventory", "UPDATE outbox_parkedmessage SET retry_at = now()")
        retried = audit_interrupted_by(lambda: batches.retry_due(consumers.registry["inventory"]))
        assert not ParkedMessage.objects.using("inventory").exists()
        yield {"consumers wake up": woken, "a retry succeeds": retried}


def audit_interrupted_by(act):
    read, readings = databases.read, count(1)

    def read_and_act(*args, **kwargs):
        read(*args, **kwargs)
        if next(readings) == 2:
            act()

    with patch.object(databases, "read", read_and_act):
        report = audit()
    assert next(readings) > 2
    return report


@pytest.mark.parametrize("interruption", ["consumers wake up", "a retry succeeds"])
def test_work_that_ends_between_two_queries_is_no_violation(reports, interruption):
    assert [it["detail"] for it in reports[interruption]["offenders"] if it["verdict"] == "violation"] == []
