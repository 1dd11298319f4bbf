import json
import subprocess
import uuid
from contextlib import contextmanager

import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from tests.support.processes import spawn

USER_INFO = "tester:p%40ss"


@contextmanager
def run_registry(data, user_info=""):
    """Yields the URL of a registry of its own, without credentials, and ends it with SIGKILL."""
    arguments = ("-m", "stack.registry", "--port", "0", "--data", data)
    with spawn(*arguments, log=subprocess.PIPE, SCHEMA_REGISTRY_URL=f"http://{user_info}@127.0.0.1") as process:
        line = process.stdout.readline().decode()
        assert line.startswith("Listening on"), process.stderr.read().decode()
        yield line.split()[-1]


def connect(url, user_info=USER_INFO):
    """Confluent's client, with an empty cache."""
    url = url.replace("//", f"//{user_info}@") if user_info else url
    return SchemaRegistryClient({"url": url, "timeout": 10, "max.retries": 0})


def record(*fields):
    return Schema(json.dumps({"type": "record", "name": "Parcel", "namespace": "test", "fields": fields}))


def field(name, type="string", **more):
    return {"name": name, "type": type, **more}


@pytest.fixture(scope="package")
def url(tmp_path_factory):
    with run_registry(tmp_path_factory.mktemp("registry") / "registry.sqlite3", USER_INFO) as url:
        yield url


@pytest.fixture(scope="package")
def registry(url):
    with connect(url) as client:
        yield client


@pytest.fixture
def subject():
    return f"shop/{uuid.uuid4()} é"
