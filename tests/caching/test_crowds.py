"""10,000 reads of one product, 200 at a time, from four real processes."""

import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from functools import partial

import pytest

from inventory import catalogue, services
from inventory.models import Product
from tests.caching.crowd import PROCESSES
from tests.inventory.shop import stock

pytestmark = [pytest.mark.slow, pytest.mark.django_db(databases=["inventory"], transaction=True), pytest.mark.alone]


@contextmanager
def crowd(prefix, protection):
    command = [sys.executable, "-m", "tests.caching.crowd", prefix, protection]
    environment = {**os.environ, "DJANGO_SETTINGS_MODULE": "tests.settings"}
    with ExitStack() as stack:
        processes = []
        for _ in range(PROCESSES):
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield partial(read, processes)


def read(processes, sku):
    """Return how often each name was seen, and how many queries read the table of products."""

    def ask(line):
        for process in processes:
            print(line, file=process.stdin, flush=True)
        return [process.stdout.readline() for process in processes]

    assert set(ask(sku)) == {"ready\n"}
    reports = [json.loads(line) for line in ask("go")]
    return sum((Counter(it["seen"]) for it in reports), Counter()), sum(it["loads"] for it in reports)


@pytest.mark.parametrize("protection", ["on", "off"])
def test_a_crowd_causes_one_load_and_without_the_protection_many(settings, protection):
    stock(kettle=1, mug=1)
    catalogue.find(["kettle", "mug"])
    loads = {}
    with crowd(settings.CACHES["default"]["KEY_PREFIX"], protection) as read_by_crowd:
        services.put_product(sku="kettle", name="New kettle", price=Decimal(1), on_hand=1)
        Product.objects.filter(sku="mug").delete()
        catalogue.cache.repair({}, deleted={"mug": 1})
        for case, sku, name in [
            ("invalidated", "kettle", "New kettle"),
            ("missing", "unicorn", "not found"),
            ("deleted", "mug", "not found"),
        ]:
            seen, loads[case] = read_by_crowd(sku)
            assert seen == {name: 10_000}
    print(f"Loads with the protection {protection}: {loads}")
    assert set(loads.values()) == {1} if protection == "on" else min(loads.values()) > 1
