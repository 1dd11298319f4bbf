"""`manage.py flows`, writing into a directory of the test's own."""

import shutil
from dataclasses import replace

import pytest
import yaml
from django.core.management import CommandError, call_command

from operations.management.commands import flows as command
from outbox.messages import flows
from outbox.models import OutboxEvent
from outbox.monitoring.flowmap import asyncapi


@pytest.fixture
def root(tmp_path, monkeypatch):
    shop = {id: step for id, step in flows.registry.items() if not step.module.startswith("tests.")}
    monkeypatch.setattr(flows, "registry", shop)
    shutil.copytree(command.ROOT / "contracts/schemas", tmp_path / "contracts/schemas")
    (tmp_path / "docs").mkdir()
    monkeypatch.setattr(command, "ROOT", tmp_path)
    call_command("flows")
    return tmp_path


def read(root):
    return yaml.safe_load((root / "docs/asyncapi.yaml").read_text())


def references(value):
    if isinstance(value, dict):
        yield from [value["$ref"]] if "$ref" in value else references(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from references(item)


def test_a_changed_declaration_fails_the_check_until_the_files_are_written_again(root):
    call_command("flows", "--check")
    flows.registry["audit"] = replace(flows.registry["inventory:order:OrderCreated"], consumer="audit", publishes=())

    for _ in range(2):  # The check itself repairs nothing.
        with pytest.raises(CommandError, match=r"flows\.svg, docs/asyncapi\.yaml\. Run `manage\.py flows`"):
            call_command("flows", "--check")

    call_command("flows")
    call_command("flows", "--check")
    assert read(root)["operations"]["audit.receive.order"]["messages"] == [
        {"$ref": "#/channels/order/messages/OrderCreated"}
    ]


def test_a_payload_is_the_latest_saved_schema(root):
    for name in ("99-aa.avsc", "100-bb.avsc"):
        (root / "contracts/schemas/OrderCreated" / name).write_text("{}")
    call_command("flows")

    payload = read(root)["components"]["messages"]["order.OrderCreated"]["payload"]
    assert payload["schema"] == {"$ref": "../contracts/schemas/OrderCreated/100-bb.avsc"}


def test_a_message_without_a_saved_schema_is_named(root):
    shutil.rmtree(root / "contracts/schemas/OrderCreated")
    with pytest.raises(CommandError, match=r"OrderCreated has no saved schema.*schemas save"):
        call_command("flows")


def test_every_reference_leads_somewhere(root):
    document = read(root)
    inner = {target for target in references(document) if target.startswith("#/")}
    files = set(references(document)) - inner

    assert len(files) == len(document["components"]["messages"]) > 0
    assert [name for name in files if not (root / "docs" / name).is_file()] == []
    for target in inner:
        place = document
        for part in target.split("/")[1:]:
            assert part in place, target
            place = place[part]


def test_the_documented_headers_are_those_that_the_relay_sends():
    assert asyncapi.HEADERS.keys() == OutboxEvent.HEADERS.keys()


def test_another_teams_topic_is_described_with_the_fields_that_we_read(root):
    document, topic = read(root), "warehouse.stock-received"

    assert document["channels"][topic]["address"] == topic
    assert document["channels"][topic]["messages"]["StockReceived"]["contentType"] == "application/json"
    assert document["components"]["schemas"]["StockReceived"]["required"] == ["delivery_id", "sku", "quantity"]
    assert document["operations"][f"inventory-warehouse.receive.{topic}"]["action"] == "receive"
