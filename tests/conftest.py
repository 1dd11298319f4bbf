import os

import hypothesis
import pytest
from rest_framework.authtoken.models import Token
from rest_framework.test import APIClient

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
hypothesis.settings.load_profile("seeded")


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
