import shutil
import tempfile
from pathlib import Path

import pytest

from stack.runtime import Stack


@pytest.fixture(scope="module")
def servers():
    """Running servers in an awkward home: private to its owner, with odd characters, too deep for a Unix socket."""
    private = Path(tempfile.mkdtemp())
    stack = Stack(private / "my shop; 100%" / ("deep" * 30))
    try:
        stack.up_servers(registry="stand-in")
        yield stack
    finally:
        stack.reset()
        shutil.rmtree(private)
