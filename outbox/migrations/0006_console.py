import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("outbox", "0005_jobs"),
    ]

    operations = [
        migrations.CreateModel(
            name="HandledMessage",
            fields=[
                ("event_id", models.TextField(primary_key=True, serialize=False)),
                ("consumer", models.TextField()),
                (
                    "outcome",
                    models.TextField(
                        choices=[("applied", "Applied"), ("ignored", "Ignored"), ("discarded", "Discarded")]
                    ),
                ),
                ("failures", models.IntegerField(verbose_name="failed attempts")),
                ("handled_at", models.DateTimeField()),
            ],
            options={
                "db_table": "outbox_processedevent",
                "managed": False,
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="UnparkedMessage",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("consumer", models.TextField()),
                ("event_id", models.TextField()),
                ("event_type", models.TextField()),
                ("aggregate_id", models.TextField()),
                (
                    "outcome",
                    models.TextField(
                        choices=[("applied", "Applied"), ("ignored", "Ignored"), ("discarded", "Discarded")]
                    ),
                ),
                ("failures", models.IntegerField()),
                (
                    "handled_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now(), db_index=True),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="FlowMap",
            fields=[],
            options={
                "verbose_name_plural": "flow map",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("outbox.outboxevent",),
        ),
        migrations.CreateModel(
            name="Overview",
            fields=[],
            options={
                "verbose_name_plural": "overview",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("outbox.outboxevent",),
        ),
        migrations.CreateModel(
            name="Timeline",
            fields=[],
            options={
                "verbose_name_plural": "timeline",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("outbox.outboxevent",),
        ),
        migrations.AddField(
            model_name="outboxevent",
            name="queued_at",
            field=models.DateTimeField(null=True, verbose_name="queued again at"),
        ),
    ]
