import pytest

from stack.errors import StackError
from stack.home import State
from stack.servers import registry


@pytest.mark.parametrize(
    ("state", "wanted", "broker", "chosen"),
    [
        (State(), None, "kafka", "apicurio"),
        (State(), None, "memory", None),
        (State(), "stand-in", "kafka", None),
        (State(broker="kafka"), None, "kafka", None),
        (State(broker="kafka", registry="apicurio"), None, "kafka", "apicurio"),
    ],
)
def test_a_new_stack_on_kafka_gets_apicurio_and_an_existing_one_keeps_its_own(
    monkeypatch, state, wanted, broker, chosen
):
    monkeypatch.setattr(registry, "_jar", lambda: None)
    assert registry.choose(wanted, state, broker) == chosen


def test_a_stack_cannot_change_its_registry():
    with pytest.raises(StackError, match="created with --registry stand-in"):
        registry.choose("apicurio", State(broker="kafka"), "kafka")
