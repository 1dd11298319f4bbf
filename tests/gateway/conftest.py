import pytest

from tests.gateway.running import run_gateway


@pytest.fixture(scope="package")
def running_gateway(tmp_path_factory):
    with run_gateway(tmp_path_factory.mktemp("gateway") / "gateway.sqlite3") as gateway:
        yield gateway


@pytest.fixture
def gateway(running_gateway):
    yield running_gateway
    running_gateway.heal()
