import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Mail",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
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
                ("order_id", models.UUIDField()),
                (
                    "kind",
                    models.CharField(
                        choices=[("confirmed", "Confirmed"), ("shipped", "Shipped"), ("cancelled", "Cancelled")],
                        max_length=16,
                    ),
                ),
                ("recipient", models.TextField(blank=True)),
                ("subject", models.TextField()),
                ("body", models.TextField()),
                ("message_id", models.TextField(verbose_name="Message-ID")),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("sent", "Sent"),
                            ("unaddressed", "No usable address"),
                            ("refused", "Refused"),
                        ],
                        default="pending",
                        max_length=16,
                    ),
                ),
                (
                    "refusal",
                    models.TextField(blank=True, help_text="What the mail server said when it refused for good."),
                ),
            ],
            options={
                "abstract": False,
                "indexes": [
                    models.Index(condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="mail_due"),
                    models.Index(
                        condition=models.Q(("status", "sent"), _negated=True),
                        fields=["status", "id"],
                        name="mail_unsent",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("order_id", "kind"), name="one_mail_per_order_and_kind"),
                    models.CheckConstraint(
                        condition=models.Q(("status", "pending"), ("due_at", None), _connector="OR"),
                        name="mail_due_only_if_pending",
                    ),
                ],
            },
        ),
    ]
