"""The work that every contender is given."""

from struct import Struct

AGGREGATES = 1000
PAYLOAD_BYTES = 500
PARTITIONS = 6
BULK_SIZE = 2000  # The most messages that a batch handler gets at once.
AGGREGATE_TYPE = "sample"
PUBLISHERS = ("confluent-kafka", "kafka-python")
START = Struct("qd")  # A job's number, and when it started.
