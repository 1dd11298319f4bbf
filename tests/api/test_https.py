import pytest

from tests.api.server import web_server

FORWARDED = {"X-Forwarded-Proto": "https"}


@pytest.mark.parametrize("trusted", [False, True])
def test_production_settings_insist_on_https_and_trust_a_proxy_only_when_told(trusted):
    with web_server(PLAIN_HTTP="false", TRUST_X_FORWARDED_PROTO=str(trusted)) as (http, _):
        plain, forwarded = http.get("/admin/login/"), http.get("/admin/login/", headers=FORWARDED)

    assert (plain.status_code, plain.headers["Location"][:8]) == (301, "https://")
    assert forwarded.status_code == (200 if trusted else 301)
    if trusted:
        assert forwarded.headers["Strict-Transport-Security"] == "max-age=31536000"
        assert "Secure" in forwarded.headers["Set-Cookie"]
