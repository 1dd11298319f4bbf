import json
import logging
from io import StringIO

import pytest

from config.logs import Formatter


@pytest.fixture
def log_lines():
    """Returns what has been logged so far, as the real formatter writes it."""
    handler = logging.StreamHandler(output := StringIO())
    handler.setFormatter(Formatter())
    logging.root.addHandler(handler)
    yield lambda: [json.loads(line) for line in output.getvalue().splitlines()]
    logging.root.removeHandler(handler)
