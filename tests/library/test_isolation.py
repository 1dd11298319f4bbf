import subprocess
import tomllib
from importlib import import_module

import pytest
from django.apps import apps

from tests.library.isolation import FORBIDDEN
from tests.support.processes import spawn


def test_the_outbox_is_the_only_app_that_is_not_djangos():
    assert [app.name for app in apps.get_app_configs() if not app.name.startswith("django.")] == ["outbox"]


def test_nothing_of_the_shop_can_be_imported(pytestconfig):
    packages = tomllib.loads(pytestconfig.inipath.read_text())["tool"]["importlinter"]["root_packages"]

    for name in {*packages, *FORBIDDEN} - {"outbox", "stack"}:
        with pytest.raises(ModuleNotFoundError, match=f"run without {name}"):
            import_module(name)


def test_nor_by_a_process_that_a_test_starts():
    with spawn("-c", "import django; django.setup(); import contracts.orders", log=subprocess.PIPE) as process:
        assert b"run without contracts" in process.communicate(timeout=60)[1]


def test_a_project_without_the_extras_starts_and_can_load_every_command():
    script = """
import sys
sys.modules.update(dict.fromkeys(["urllib3", "confluent_kafka", "fastavro", "avro"]))
import django
django.setup()
import outbox.middleware, outbox.testing, outbox.urls
from django.core.management import get_commands, load_command_class
print(len([load_command_class(app, name) for name, app in get_commands().items() if app == "outbox"]), "commands")
"""
    with spawn("-c", script, log=subprocess.PIPE) as process:
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
