import uuid

import pytest

from caching import versioned
from caching.breaker import Breaker
from stack.proxy import Proxy


@pytest.fixture(autouse=True)
def empty_cache(settings, monkeypatch):
    """Versions start again with each test's database, so each test needs keys of its own."""
    config = settings.CACHES["default"]
    settings.CACHES = {"default": {**config, "KEY_PREFIX": f"{config['KEY_PREFIX']}-{uuid.uuid4().hex[:8]}"}}
    monkeypatch.setattr(versioned, "breaker", Breaker(pause=versioned.breaker.pause))


@pytest.fixture
def redis_proxy(settings, empty_cache):
    """Put a proxy that can fail between this test and Redis."""
    config = settings.CACHES["default"]
    with Proxy(config["LOCATION"]) as proxy:
        settings.CACHES = {"default": {**config, "LOCATION": proxy.url}}
        yield proxy
