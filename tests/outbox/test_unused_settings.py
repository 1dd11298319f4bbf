import pytest

from outbox.checks.project import check_outbox

CONFLUENT = {"PUBLISHER": "confluent-kafka"}
LZ4 = {"PRODUCER_OPTIONS": {"compression_type": "lz4"}}
CAPTURE = {"TABLE": "t", "AGGREGATE_TYPE": "t", "EVENT_TYPE": "T"}


@pytest.mark.parametrize(
    ("chosen", "words"),
    [
        ({"CONFLUENT_OPTIONS": {"compression.type": "lz4"}}, "OUTBOX['CONFLUENT_OPTIONS'] has no effect"),
        (CONFLUENT | {"CONFLUENT_OPTIONS": {"acks": 1}}, "['acks'] has no effect"),
        (CONFLUENT | {"CONFLUENT_OPTIONS": {"message.timeout.ms": 9000}}, "['message.timeout.ms'] has no effect"),
        (CONFLUENT | {"RELAY": "debezium"}, "OUTBOX['PUBLISHER'] has no effect"),
        ({"RELAY": "debezium", "RELAY_BATCH_SIZE": 5}, "OUTBOX['RELAY_BATCH_SIZE'] has no effect"),
        ({"RELAY": "debezium", "DEBEZIUM": {"CAPTURES": [CAPTURE]}}, "capture of 't' has no effect"),
        ({"DEBEZIUM": {"OVERRIDES": {"poll.interval.ms": "5"}}}, "['OVERRIDES'] has no effect"),
        ({"AVRO_PACKAGE": "", "SCHEMA_COMPATIBILITY": "FULL"}, "OUTBOX['SCHEMA_COMPATIBILITY'] has no effect"),
        ({"AVRO_PACKAGE": "contract.s"}, "OUTBOX['AVRO_PACKAGE'] has no effect"),
        (CONFLUENT | {"PRODUCER_OPTIONS": {"max_block_ms": 9}}, "['max_block_ms'] has no effect: confluent-kafka"),
        (CONFLUENT | LZ4 | {"CONFLUENT_OPTIONS": {"compression.codec": "zstd"}}, "sets it too"),
        ({"RELAY": "debezium", "PRODUCER_OPTIONS": {"retries": 9}}, "['retries'] has no effect: Debezium"),
        ({"CONSUMER_OPTIONS": {"auto_commit_interval_ms": 9}}, "['auto_commit_interval_ms'] has no effect"),
        ({"CLIENT_OPTIONS": {"request_timeout_ms": 30_000}}, "['request_timeout_ms'] above 4000 has no effect"),
        ({"CONSUMER_OPTIONS": {"client_rack": "a", "api_version": (2, 1)}}, "['client_rack'] has no effect"),
        ({"CREATE_TOPICS": False}, "OUTBOX['PARTITIONS'] has no effect"),
        ({"MAX_PAYLOAD_BYTES": 2**31}, "OUTBOX['MAX_PAYLOAD_BYTES'] above"),
    ],
)
def test_a_setting_without_effect_gets_a_warning_and_stops_nothing(configure, chosen, words):
    configure(**chosen)

    [warning] = check_outbox()

    assert words in warning.msg
    assert not warning.is_serious()


def test_settings_that_are_used_get_none(configure):
    configure(**CONFLUENT, CONFLUENT_OPTIONS={"compression.type": "lz4"}, RELAY_BATCH_SIZE=5, MAX_PAYLOAD_BYTES=10**7)

    assert check_outbox() == []
