import pytest
from django.contrib.auth.models import Permission
from django.db import transaction

from outbox.inbox import consumers, envelopes
from outbox.inbox.delivery import Delivery
from tests.outbox import tally


@pytest.fixture
def receive():
    """Hand records to a consumer whose handler fails for good on the aggregates whose names start with `bad`."""
    consumer = consumers.Consumer("tally", using=tally.DB)

    @consumer.on(tally.Counted)
    def count(event):
        if event.name.startswith("bad"):
            raise tally.PermanentError("<script>no</script>")

    def receive(*records):
        messages = envelopes.read(consumer, list(records))
        with transaction.atomic(using=tally.DB):
            Delivery.receive(consumer, messages, guarded=True).store.save()

    yield receive
    del consumers.registry["tally"]


@pytest.fixture
def allowed(client, django_user_model):
    """A staff user's client with just these permissions."""

    def allowed(*codenames):
        user, _ = django_user_model.objects.get_or_create(username="operator", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        client.force_login(user)
        return client

    return allowed
