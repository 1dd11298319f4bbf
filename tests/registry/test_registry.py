"""The stand-in, as Confluent's own client sees it."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx
import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryError, record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.registry.conftest import USER_INFO, connect, field, record, run_registry

ID, NOTE, WEIGHT = field("id"), field("note", default=""), field("weight", "int")
BACKWARD = {"BACKWARD", "BACKWARD_TRANSITIVE"}
FORWARD = {"FORWARD", "FORWARD_TRANSITIVE"}
FULL = {"FULL", "FULL_TRANSITIVE"}
LEVELS = {"NONE"} | BACKWARD | FORWARD | FULL

# The fields of each version, and the levels that refuse the last one.
HISTORIES = {
    "add with a default": ([[ID], [ID, NOTE]], set()),
    "add without a default": ([[ID], [ID, WEIGHT]], BACKWARD | FULL),
    "remove without a default": ([[ID, WEIGHT], [ID]], FORWARD | FULL),
    "widen": ([[WEIGHT], [field("weight", "long")]], FORWARD | FULL),
    "rename": ([[ID], [field("key")]], BACKWARD | FORWARD | FULL),
    "add, then drop the default": ([[ID], [ID, NOTE], [ID, field("note")]], {"BACKWARD_TRANSITIVE", "FULL_TRANSITIVE"}),
    "give a default, then remove": ([[ID, field("note")], [ID, NOTE], [ID]], {"FORWARD_TRANSITIVE", "FULL_TRANSITIVE"}),
}


def refusal(call, *arguments):
    with pytest.raises(SchemaRegistryError) as raised:
        call(*arguments)
    return raised.value.http_status_code, raised.value.error_code


@pytest.mark.parametrize(("history", "refusing"), HISTORIES.values(), ids=HISTORIES)
def test_each_level_refuses_the_changes_that_it_should(registry, subject, history, refusing):
    *earlier, new = (record(*fields) for fields in history)
    for level in LEVELS:
        name = f"{subject} {level}"
        registry.set_compatibility(name, level)
        for schema in earlier:
            registry.register_schema(name, schema)

        assert registry.test_compatibility_all_versions(name, new) == (level not in refusing), level
        if level in refusing:
            assert refusal(registry.register_schema, name, new) == (409, 409)
        else:
            registry.register_schema(name, new)
        assert len(registry.get_versions(name)) == len(earlier) + (level not in refusing)


def test_a_schema_is_tested_against_the_version_that_is_named(registry, subject):
    new = record(ID, field("note"))
    assert registry.test_compatibility(subject, new)
    registry.register_schema(subject, record(ID))
    registry.register_schema(subject, record(ID, NOTE))

    assert registry.test_compatibility(subject, new)
    assert not registry.test_compatibility(subject, new, 1)


def test_a_refusal_names_the_field(registry, subject):
    registry.register_schema(subject, record(ID))
    with pytest.raises(SchemaRegistryError, match=r"cannot read version 1: .*weight"):
        registry.register_schema(subject, record(ID, WEIGHT))


def test_a_schema_has_one_id_however_it_is_spelt_and_wherever_it_is_registered(registry, url, subject):
    schema = record(field("id", doc=subject))
    id = registry.register_schema(subject, schema)
    registry.register_schema(subject, record(field("id", doc=subject), NOTE))
    respelt = Schema(json.dumps(json.loads(schema.schema_str), indent=2, sort_keys=True))

    fresh = connect(url)
    assert json.loads(fresh.get_schema(id).schema_str) == json.loads(schema.schema_str)
    assert fresh.lookup_schema(subject, schema).version == 1
    assert fresh.register_schema(subject, respelt) == fresh.register_schema(f"{subject}2", schema) == id
    assert fresh.get_versions(subject) == [1, 2]
    assert fresh.get_latest_version(subject).version == 2
    assert fresh.get_subjects_by_schema_id(id) == fresh.get_subjects(subject_prefix=subject) == [subject, f"{subject}2"]
    assert [use.version for use in fresh.get_schema_versions(id)] == [1, 1]
    assert fresh.get_schema_types() == ["AVRO"]


def test_of_conflicting_schemas_sent_at_once_only_one_is_registered(registry, subject):
    with ThreadPoolExecutor(8) as pool:
        attempts = [pool.submit(registry.register_schema, subject, record(field(f"f{n}"))) for n in range(8)]

    assert sorted(attempt.exception().error_code for attempt in attempts if attempt.exception()) == [409] * 7
    assert registry.get_versions(subject) == [1]


def test_confluents_serializer_and_deserializer_work_against_it(registry, url):
    price = field("price", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2})
    context = SerializationContext("parcels", MessageField.VALUE)
    serialize = AvroSerializer(registry, record(price), conf={"subject.name.strategy": record_subject_name_strategy})

    value = serialize({"price": Decimal("19.99")}, context)

    assert AvroDeserializer(connect(url))(value, context) == {"price": Decimal("19.99")}


def test_errors_have_confluents_codes(registry, subject):
    assert refusal(registry.get_versions, subject) == (404, 40401)
    assert refusal(registry.lookup_schema, subject, record(ID)) == (404, 40401)
    registry.register_schema(subject, record(ID))
    assert refusal(registry.get_version, subject, 2) == (404, 40402)
    assert refusal(registry.test_compatibility, subject, record(ID), 2) == (404, 40402)
    assert refusal(registry.lookup_schema, subject, record(WEIGHT)) == (404, 40403)
    assert refusal(registry.get_schema, 10**30) == (404, 40403)
    assert refusal(registry.get_compatibility, subject) == (404, 40408)
    assert refusal(registry.get_version, subject, "first") == (422, 42202)
    assert refusal(registry.set_compatibility, subject, "SIDEWAYS") == (422, 42203)


@pytest.mark.parametrize("text", ["", "{", "7", '"strin"', '{"type": []}', '{"type": "record", "name": 1}'])
def test_what_is_not_an_avro_schema_is_refused(registry, subject, text):
    assert refusal(registry.register_schema, subject, Schema(text)) == (422, 42201)


@pytest.mark.parametrize(("body", "code"), [("{", 400), ("[]", 400), ('{"schema": {"type": "int"}}', 42201)])
def test_a_body_of_the_wrong_shape_is_refused(url, body, code):
    response = httpx.post(f"{url.replace('//', f'//{USER_INFO}@')}/subjects/s/versions", content=body, trust_env=False)
    assert response.json()["error_code"] == code


@pytest.mark.parametrize("user_info", ["", "tester:wrong"])
def test_a_client_needs_the_credentials(url, user_info):
    assert refusal(connect(url, user_info).get_subjects) == (401, 401)


def test_schemas_and_levels_survive_a_kill(tmp_path):
    with run_registry(tmp_path / "data") as url, connect(url, user_info="") as registry:
        assert registry.get_compatibility() == "BACKWARD"
        registry.set_compatibility(level="FULL")
        registry.set_compatibility("loose", "NONE")
        id = registry.register_schema("loose", record(ID, WEIGHT))

    with run_registry(tmp_path / "data") as url, connect(url, user_info="") as registry:
        assert json.loads(registry.get_schema(id).schema_str)["fields"] == [ID, WEIGHT]
        assert registry.test_compatibility("loose", record(ID))
        registry.delete_config("loose")
        assert not registry.test_compatibility("loose", record(ID))
        assert registry.register_schema("other", record(ID)) == id + 1
