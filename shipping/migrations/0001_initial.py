import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Shipment",
            fields=[
                ("cause", models.TextField(blank=True, help_text="The message that last asked for work.")),
                (
                    "due_at",
                    models.DateTimeField(
                        blank=True, help_text="When a worker may next take it; empty if settled.", null=True
                    ),
                ),
                (
                    "lease",
                    models.UUIDField(
                        blank=True, help_text="Names the one attempt that may record a result.", null=True
                    ),
                ),
                (
                    "swept_at",
                    models.DateTimeField(blank=True, help_text="When the sweeper last sent a task for it.", null=True),
                ),
                (
                    "failures",
                    models.PositiveIntegerField(default=0, help_text="Attempts in a row that settled nothing."),
                ),
                ("last_error", models.TextField(blank=True)),
                ("order_id", models.UUIDField(primary_key=True, serialize=False)),
                ("address", models.JSONField(blank=True, help_text="Empty for collection.", null=True)),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now(), db_index=True),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("created", "Created"),
                            ("refused", "Refused"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="pending",
                        max_length=16,
                    ),
                ),
                (
                    "carrier_asked",
                    models.BooleanField(default=False, help_text="A call may have started: too late to cancel."),
                ),
                ("tracking_number", models.TextField(blank=True)),
                ("refusal_reason", models.TextField(blank=True)),
            ],
            options={
                "abstract": False,
                "indexes": [
                    models.Index(condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="shipment_due")
                ],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("due_at__isnull", False), ("status", "pending")),
                            models.Q(models.Q(("status", "pending"), _negated=True), ("due_at", None)),
                            _connector="OR",
                        ),
                        name="shipment_due_while_pending",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("carrier_asked", True), ("status", "cancelled"), _negated=True),
                        name="shipment_cancelled_only_unasked",
                    ),
                ],
            },
        ),
    ]
