"""`./dev chaos` itself: a short run that has to pass, and a sabotaged one that has to fail."""

import subprocess
import sys

import pytest

from stack import environment
from stack.home import Home

pytestmark = [pytest.mark.slow, pytest.mark.kafka, pytest.mark.timeout(900)]

FAULTS = ("kill-at:after-send", "kill-at:after-gateway-confirm", "freeze-at:after-handler", "crash:postgres")


@pytest.fixture
def chaos(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "config", "stack", "chaos", *arguments]
        result = subprocess.run(command, env=environment.inherited(Home(tmp_path)), capture_output=True, text=True)
        print(result.stderr, result.stdout)
        return result

    return run


def test_a_short_run_is_clean(chaos):
    result = chaos("--orders=100", "--resume-within=60", *(f"--fault={fault}" for fault in FAULTS))

    assert result.returncode == 0
    assert result.stderr.count("work resumed") == len(FAULTS)


def test_a_sabotaged_run_fails_its_audit(chaos):
    result = chaos("--sabotage", "send-after-commit")

    assert result.returncode == 1
    assert "LOST audit: committed_events_are_in_kafka:" in result.stdout
