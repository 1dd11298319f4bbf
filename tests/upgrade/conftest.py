import os

import pytest

from stack import releases
from tests.upgrade.trees import Tree


@pytest.fixture(scope="session", params=releases.RELEASES, ids=lambda commit: commit[:7])
def release(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("release").resolve()
    try:
        releases.export(request.param, root)
    except releases.Unobtainable as cause:
        reason = f"cannot get the release {request.param[:7]}: {cause}"
    else:
        return Tree("released", root)
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
