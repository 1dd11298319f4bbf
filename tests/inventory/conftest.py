from tests.caching.fixtures import empty_cache, redis_proxy  # noqa: F401
