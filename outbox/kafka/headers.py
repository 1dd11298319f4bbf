"""The headers of our records, which follow CloudEvents' Kafka binding in binary mode."""

# Each header, and the column that stores it as it is sent.
COLUMNS = {
    "ce_specversion": "specversion",
    "ce_id": "id",
    "ce_type": "event_type",
    "ce_time": "time",
    "ce_source": "source",
    "ce_sequence": "padded_sequence",
    "ce_correlationid": "correlation_id",
    "ce_causationid": "causation_id",
    "ce_hops": "hops",
    "ce_trail": "trail",
    "content-type": "content_type",
    "traceparent": "traceparent",
}
