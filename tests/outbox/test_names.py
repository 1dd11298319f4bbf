"""A consumer knows a message by its aggregate type and its name, so those belong to one class."""

import importlib
import sys
import uuid
from dataclasses import dataclass

import pytest

from outbox import Command, Event
from outbox.admin.events import TypeFilter
from outbox.checks.project import check_outbox
from outbox.messages import events
from outbox.testing import deliver, published
from tests.outbox.tally import DB, write
from tests.outbox.values import declare

pytestmark = pytest.mark.django_db(databases=[DB])
SOURCE = """
from dataclasses import dataclass
from outbox import Command, Event

@dataclass(frozen=True, slots=True)
class Cancelled(Event, aggregate="customer", key="id"):
    id: int

@dataclass(frozen=True, slots=True)
class Lapsed(Cancelled):
    pass

@dataclass(frozen=True, slots=True)
class Remind(Command, aggregate="reminder", key="id"):
    id: int
"""


@pytest.fixture
def new_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def new_module():
        names.append(f"messages_{uuid.uuid4().hex}")
        (tmp_path / f"{names[-1]}.py").write_text(SOURCE)
        importlib.invalidate_caches()
        return importlib.import_module(names[-1])

    yield new_module
    for name in names:
        sys.modules.pop(name, None)


@pytest.mark.parametrize("slots", [False, True])
def test_two_classes_of_one_name_and_aggregate_are_refused(slots):
    class Invoice:
        @dataclass(frozen=True, slots=slots)
        class Cancelled(Event, aggregate="customer", key="id"):
            id: int

    with pytest.raises(TypeError, match=r"Invoice\.Cancelled and .*Subscription\.Cancelled"):

        class Subscription:
            @dataclass(frozen=True, slots=slots)
            class Cancelled(Event, aggregate="customer", key="id"):
                id: int

    write(Invoice.Cancelled(1))
    assert published(using=DB) == [Invoice.Cancelled(1)]


def test_so_are_two_in_different_modules(new_module):
    first = new_module()

    with pytest.raises(TypeError, match=rf"{first.__name__}\.Cancelled and messages_"):
        new_module()


def test_a_class_that_another_has_replaced_can_be_neither_published_nor_handled(consumer):
    first, second = declare(__name__, x=int), declare(__name__, x=int, reason=str)
    consumer.on(first)(print)

    with pytest.raises(ValueError, match="two messages named Held"):
        write(first(1))
    assert [error.id for error in check_outbox()] == ["outbox.E015"]
    write(second(1, "late"))


def test_a_reload_is_no_clash(new_module, consumer):
    module, handled = new_module(), []
    before = module.Cancelled
    consumer.on(before, module.Lapsed, module.Remind)(lambda event: handled.append(event.id))

    importlib.reload(module)

    assert check_outbox() == []
    write(before(1), module.Cancelled(1))
    deliver(consumer, module.Cancelled(2))
    assert published(module.Cancelled, using=DB) == [module.Cancelled(1)] * 2
    assert handled == [2]


def test_a_subclass_with_slots_is_asked_for_once_and_only_until_it_is_handled(new_module, consumer):
    module = new_module()
    consumer.on(module.Cancelled, module.Remind)(print)
    [warning] = check_outbox()
    assert warning.hint.endswith(": Lapsed.")

    consumer.on(module.Lapsed)(print)
    assert check_outbox() == []


def test_a_class_that_is_no_message_any_more_does_not_make_a_base_of_its_parent():
    class Jump(Command, aggregate="jump_command", key="name"):
        pass

    class JumpHigh(Jump):
        pass

    del events.registry["jump_command", "JumpHigh"]

    assert [error.id for error in check_outbox()] == ["outbox.E010"]
    assert "Jump" in TypeFilter.offered(None, None)


def test_two_functions_may_each_declare_a_name_as_two_tests_do(consumer):
    def one_test():
        @dataclass(frozen=True, slots=True)
        class Pinged(Event, aggregate="probe", key="id"):
            id: int

        return Pinged

    def next_test():
        @dataclass(frozen=True, slots=True)
        class Pinged(Event, aggregate="probe", key="id"):
            id: int

        return Pinged

    first, second = one_test(), next_test()
    write(second(1))
    assert published(using=DB) == [second(1)]

    with pytest.raises(ValueError, match=r"one_test.*next_test.*two messages named Pinged"):
        write(first(1))
    consumer.on(first)(print)
    with pytest.raises(ValueError, match="two messages named Pinged"):
        deliver(consumer, second(1))
    assert [error.id for error in check_outbox()] == ["outbox.E015"]
