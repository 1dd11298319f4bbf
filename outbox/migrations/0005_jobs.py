import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("outbox", "0004_topics_and_headers"),
    ]

    operations = [
        migrations.CreateModel(
            name="JobLimit",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("last_start", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("position", models.BigAutoField(primary_key=True, serialize=False)),
                ("id", models.UUIDField()),
                ("name", models.TextField()),
                ("key", models.TextField(db_default="")),
                ("arguments", models.TextField()),
                ("cause", models.TextField(db_default="")),
                ("causation_id", models.TextField(db_default="", verbose_name="caused by the event")),
                ("traceparent", models.TextField(db_default="")),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("scheduled", "Scheduled"),
                            ("running", "Running"),
                            ("done", "Done"),
                            ("dead", "Dead"),
                            ("discarded", "Discarded"),
                        ],
                        db_default="scheduled",
                    ),
                ),
                (
                    "due_at",
                    models.DateTimeField(help_text="When it runs next. While it runs, when its lease ends.", null=True),
                ),
                ("lease", models.UUIDField(null=True)),
                ("started_at", models.DateTimeField(null=True, verbose_name="first started at")),
                ("ended_at", models.DateTimeField(null=True)),
                ("failures", models.IntegerField(db_default=0)),
                ("losses", models.IntegerField(db_default=0, verbose_name="lost attempts in a row")),
                ("error_kind", models.TextField(db_default="")),
                ("error", models.TextField(db_default="")),
                ("traceback", models.TextField(db_default="")),
            ],
            options={
                "permissions": [("repair_job", "Can retry and discard jobs")],
                "default_permissions": ["view"],
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)), fields=["name", "due_at"], name="outbox_job_due"
                    ),
                    models.Index(
                        condition=models.Q(
                            models.Q(("key", ""), _negated=True), ("state__in", ["scheduled", "running", "dead"])
                        ),
                        fields=["key", "name"],
                        name="outbox_job_key",
                    ),
                    models.Index(
                        condition=models.Q(("state__in", ["running", "dead"])),
                        fields=["state", "name"],
                        name="outbox_job_running_or_dead",
                    ),
                    models.Index(
                        condition=models.Q(("ended_at", None), models.Q(("error", ""), _negated=True)),
                        fields=["name"],
                        name="outbox_job_retrying",
                    ),
                    models.Index(
                        condition=models.Q(("causation_id", ""), _negated=True),
                        fields=["causation_id"],
                        name="outbox_job_cause",
                    ),
                    models.Index(
                        condition=models.Q(("state__in", ["done", "discarded"])),
                        fields=["ended_at"],
                        name="outbox_job_ended",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(models.Q(("key", ""), _negated=True), ("started_at", None)),
                        fields=("key", "name"),
                        name="outbox_job_one_waiting",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("due_at__isnull", False), ("lease", None), ("state", "scheduled")),
                            models.Q(("due_at__isnull", False), ("lease__isnull", False), ("state", "running")),
                            models.Q(
                                ("due_at", None),
                                ("ended_at__isnull", False),
                                ("lease", None),
                                ("state__in", ["done", "dead", "discarded"]),
                            ),
                            _connector="OR",
                        ),
                        name="outbox_job_due_until_ended",
                    ),
                ],
            },
        ),
    ]
