import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("outbox", "0006_console"),
    ]

    operations = [
        migrations.CreateModel(
            name="ForgottenAggregate",
            fields=[
                ("digest", models.TextField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Horizon",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "consumer", "aggregate_type", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("consumer", models.TextField(help_text="Empty for the counters.")),
                ("aggregate_type", models.TextField()),
                (
                    "before",
                    models.DateTimeField(
                        help_text="An aggregate that had ended by then may have lost its row.", null=True
                    ),
                ),
                ("swept_to", models.TextField(default="", help_text="The key after which the next clean-up goes on.")),
                ("rests_until", models.DateTimeField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Replay",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("consumer", models.TextField(unique=True)),
                ("since", models.DateTimeField()),
                ("since_as_typed", models.TextField()),
                ("output", models.TextField()),
                (
                    "empties",
                    models.JSONField(
                        help_text="The labels of the models whose rows are deleted before the first handler."
                    ),
                ),
                (
                    "state",
                    models.TextField(
                        choices=[("reading", "Reading"), ("running", "Running"), ("finished", "Finished")],
                        default="reading",
                    ),
                ),
                ("total", models.BigIntegerField(default=0)),
                ("done", models.BigIntegerField(default=0)),
                ("runner", models.TextField(help_text="The process that is making its steps.")),
                ("progressed_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("error", models.TextField(default="", help_text="Why it waits for a person.")),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="offset",
            name="paused",
            field=models.BooleanField(db_default=False, help_text="For a replay."),
        ),
        migrations.AddField(
            model_name="parkedmessage",
            name="replay",
            field=models.TextField(
                db_default="", default="", help_text="In a replay: what becomes of the handler's output."
            ),
        ),
        migrations.CreateModel(
            name="ReplayedRecord",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("consumer", models.TextField()),
                ("event_id", models.TextField()),
                ("aggregate_type", models.TextField()),
                ("aggregate_id", models.TextField()),
                ("about", models.TextField(help_text="Its aggregate's digest.")),
                ("source", models.BigIntegerField()),
                ("sequence", models.BigIntegerField(null=True)),
                (
                    "time",
                    models.DateTimeField(
                        help_text="Its own, unless an earlier record of its partition has a later one."
                    ),
                ),
                ("position", models.BigIntegerField(help_text="From 1, once all are read.", null=True)),
                ("record", models.BinaryField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["consumer", "position"], name="outbox_replayed_next")],
                "constraints": [models.UniqueConstraint(fields=("event_id", "consumer"), name="outbox_replayed_once")],
            },
        ),
    ]
