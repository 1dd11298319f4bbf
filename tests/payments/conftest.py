import pytest

from tests.gateway.running import run_gateway


@pytest.fixture(scope="package")
def running_gateway(tmp_path_factory):
    with run_gateway(tmp_path_factory.mktemp("gateway") / "gateway.sqlite3") as gateway:
        yield gateway


@pytest.fixture(autouse=True)
def gateway(running_gateway, settings):
    """Point payments at this package's own stand-in, whatever the environment says."""
    settings.STRIPE_API_BASE, settings.STRIPE_API_KEY = running_gateway.url, running_gateway.key
    yield running_gateway
    running_gateway.heal()
