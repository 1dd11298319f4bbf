"""The library as the shop has set it up, with Celery and its status pages. The fixtures are those of tests/outbox."""

import pytest

from tests.outbox import tally
from tests.outbox.conftest import *  # noqa: F403
from tests.outbox.conftest import _own_topics_and_tables, _tally_tables  # noqa: F401


def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith("tests/wiring/") and not item.get_closest_marker("django_db"):
            item.add_marker(pytest.mark.django_db(databases=[tally.DB], transaction=True))
