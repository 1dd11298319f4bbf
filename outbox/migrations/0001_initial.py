from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Counter",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "aggregate_type", "aggregate_id", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("aggregate_type", models.TextField()),
                ("aggregate_id", models.TextField()),
                ("sequence", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "worker", "host", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("worker", models.TextField(help_text="A consumer's name, or RELAY.")),
                ("host", models.TextField()),
                ("at", models.DateTimeField()),
                ("events", models.BigIntegerField(help_text="Sent by the relay, or read by the consumer.")),
                (
                    "failures",
                    models.BigIntegerField(help_text="Refusals by the broker, or failed attempts of handlers."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="MissedRange",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("consumer", models.TextField()),
                ("topic", models.TextField()),
                ("partition", models.IntegerField()),
                ("first_offset", models.BigIntegerField()),
                ("last_offset", models.BigIntegerField()),
                ("noticed_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={
                "default_permissions": ["view", "delete"],
            },
        ),
        migrations.CreateModel(
            name="Offset",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "consumer", "topic", "partition", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("consumer", models.TextField()),
                ("topic", models.TextField()),
                ("partition", models.IntegerField()),
                (
                    "topic_id",
                    models.TextField(help_text="Tells a recreated topic from the one that this offset belongs to."),
                ),
                ("next_offset", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="ProcessedEvent",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "event_id", "consumer", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("event_id", models.TextField()),
                ("consumer", models.TextField()),
                (
                    "outcome",
                    models.TextField(
                        choices=[("applied", "Applied"), ("ignored", "Ignored"), ("discarded", "Discarded")]
                    ),
                ),
                ("failures", models.IntegerField()),
                ("handled_at", models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="Progress",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "consumer",
                        "aggregate_type",
                        "aggregate_id",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("consumer", models.TextField()),
                ("aggregate_type", models.TextField()),
                ("aggregate_id", models.TextField()),
                ("sequence", models.BigIntegerField(db_default=0)),
                (
                    "newest_time",
                    models.DateTimeField(help_text="When the newest of the applied events was written.", null=True),
                ),
            ],
        ),
        migrations.CreateModel(
            name="RegisteredSchema",
            fields=[
                ("fingerprint", models.TextField(primary_key=True, serialize=False)),
                ("subject", models.TextField()),
                ("schema_id", models.IntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="OutboxEvent",
            fields=[
                ("position", models.BigAutoField(primary_key=True, serialize=False)),
                ("id", models.UUIDField()),
                ("aggregate_type", models.TextField()),
                ("aggregate_id", models.TextField()),
                ("event_type", models.TextField()),
                ("sequence", models.BigIntegerField()),
                ("shard", models.SmallIntegerField()),
                ("payload", models.BinaryField()),
                ("created_at", models.DateTimeField()),
                ("specversion", models.TextField(db_default="1.0")),
                ("source", models.TextField()),
                ("time", models.TextField()),
                ("padded_sequence", models.TextField()),
                ("correlation_id", models.TextField()),
                ("causation_id", models.TextField()),
                ("hops", models.TextField()),
                ("trail", models.TextField(db_default="")),
                ("content_type", models.TextField()),
                ("traceparent", models.TextField()),
                (
                    "status",
                    models.TextField(
                        choices=[("PENDING", "Pending"), ("PROCESSED", "Processed"), ("REFUSED", "Refused")],
                        db_default="PENDING",
                    ),
                ),
                ("sent_at", models.DateTimeField(null=True)),
                ("attempts", models.IntegerField(db_default=0, help_text="How often the broker has refused it.")),
                ("retry_at", models.DateTimeField(null=True)),
                ("error", models.TextField(db_default="")),
                (
                    "discarded",
                    models.BooleanField(db_default=False, help_text="An empty placeholder is sent under its number."),
                ),
            ],
            options={
                "verbose_name": "event",
                "db_table": "outbox_event",
                "permissions": [("republish_outboxevent", "Can republish events")],
                "default_permissions": ["view"],
                "indexes": [
                    models.Index(
                        condition=models.Q(("status", "PENDING")),
                        fields=["shard", "position"],
                        name="outbox_event_pending",
                    ),
                    models.Index(
                        condition=models.Q(("status", "REFUSED")),
                        fields=["aggregate_id", "aggregate_type"],
                        name="outbox_event_refused",
                    ),
                    models.Index(
                        condition=models.Q(("status", "PROCESSED")), fields=["sent_at"], name="outbox_event_sent"
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("id",), name="outbox_event_id"),
                    models.UniqueConstraint(
                        fields=("aggregate_id", "aggregate_type", "sequence"), name="outbox_event_number"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="ParkedMessage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("consumer", models.TextField()),
                ("event_id", models.TextField()),
                ("event_type", models.TextField()),
                ("aggregate_type", models.TextField()),
                ("aggregate_id", models.TextField()),
                ("sequence", models.BigIntegerField(null=True)),
                ("topic", models.TextField()),
                ("partition", models.IntegerField()),
                ("offset", models.BigIntegerField()),
                ("key", models.BinaryField(null=True)),
                ("value", models.BinaryField(null=True)),
                ("packed_headers", models.BinaryField()),
                (
                    "state",
                    models.TextField(choices=[("waiting", "Waiting"), ("scheduled", "Scheduled"), ("dead", "Dead")]),
                ),
                (
                    "out_of_turn",
                    models.BooleanField(default=False, help_text="A retry applies it whatever its number."),
                ),
                ("passed", models.BooleanField(default=False, help_text="Its aggregate has gone on without it.")),
                ("parked_at", models.DateTimeField(auto_now_add=True)),
                ("attempts", models.IntegerField(default=0)),
                ("retry_at", models.DateTimeField(null=True)),
                (
                    "error_kind",
                    models.TextField(default="", help_text="The error without its ids and numbers, to group by."),
                ),
                ("error", models.TextField(default="")),
                ("traceback", models.TextField(default="")),
            ],
            options={
                "permissions": [("repair_parkedmessage", "Can retry and discard messages")],
                "default_permissions": ["view"],
                "indexes": [
                    models.Index(
                        fields=["aggregate_id", "consumer", "state", "sequence", "id"], name="outbox_parked_line"
                    ),
                    models.Index(
                        condition=models.Q(("state", "scheduled")),
                        fields=["consumer", "retry_at"],
                        name="outbox_parked_due",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("event_id", "consumer"), name="outbox_parked_once"),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("retry_at__isnull", False), ("state", "scheduled")),
                            models.Q(models.Q(("state", "scheduled"), _negated=True), ("retry_at", None)),
                            _connector="OR",
                        ),
                        name="outbox_parked_scheduled_has_a_time",
                    ),
                ],
            },
        ),
    ]
