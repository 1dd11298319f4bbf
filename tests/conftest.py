import os
from functools import cache

import hypothesis
import pytest
from django.db.models.signals import post_migrate
from django.dispatch import receiver
from rest_framework.authtoken.models import Token
from rest_framework.test import APIClient

from outbox.avro import history, registry, writing
from outbox.conf import databases

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
hypothesis.settings.load_profile("seeded")


@cache
def _registered_schemas():
    # The registry can outlive a run, and the draft of a message that one run leaves there must not fail the next.
    return registry.register([it.today for it in history.load()], mode="NONE")


@receiver(post_migrate)
def _store_schema_ids(sender, using, **_):
    """Django also sends this signal after the flush that ends a transactional test."""
    if sender.label == "outbox" and using in databases():
        registry.store(_registered_schemas(), using)
        writing.load_ids(using)  # Or whichever test publishes first would count one query more.


def pytest_runtest_setup(item):
    if item.get_closest_marker("kafka") and os.environ.get("KAFKA_API_VERSION"):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("needs Apache Kafka, and this machine has only the in-memory broker")


@pytest.fixture
def client_for(django_user_model):
    """Make a user, and an API client that carries their token. The user is the client's `user`."""

    def make(name, **fields):
        user = django_user_model.objects.create(username=name, email=f"{name}@example.com", **fields)
        client = APIClient(HTTP_AUTHORIZATION=f"Token {Token.objects.create(user=user).key}")
        client.user = user
        return client

    return make


@pytest.fixture
def customer(client_for):
    return client_for("customer")


@pytest.fixture
def other_customer(client_for):
    return client_for("other")


@pytest.fixture
def staff(client_for):
    return client_for("staff", is_staff=True)
