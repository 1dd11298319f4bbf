"""Schemathesis sends what the OpenAPI document allows, and what it forbids, to a real web process."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.api.server import web_server
from tests.orders.shop import place, stock

pytestmark = [pytest.mark.slow, pytest.mark.django_db(databases="__all__", transaction=True)]

# The document cannot say which SKUs exist, so a request that it allows may rightly be refused.
NOT_CHECKED = "positive_data_acceptance"


def test_every_answer_is_one_that_the_document_describes(staff, tmp_path):
    stock(KETTLE="24.99")
    place(staff)
    with web_server(LOG_LEVEL="ERROR") as (http, _):
        options = {
            "--seed": "1",
            "--max-examples": "40",
            "--checks": "all",
            "--exclude-checks": NOT_CHECKED,
            "--exclude-path": "/orders/{id}/stream",  # It never ends.
            "--generation-database": "none",
            "--header": f"Authorization: Token {staff.token}",
        }
        command = [Path(sys.executable).with_name("schemathesis"), "run", str(http.base_url.join("/openapi.json"))]
        command += [f"{name}={value}" for name, value in options.items()]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    print(result.stdout)
    assert result.returncode == 0, result.stderr
