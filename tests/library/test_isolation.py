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
