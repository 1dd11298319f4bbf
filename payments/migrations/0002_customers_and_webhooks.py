import django.core.validators
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("payments", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Customer",
            fields=[
                ("customer_id", models.BigIntegerField(help_text="The user's id.", primary_key=True, serialize=False)),
                (
                    "gateway_id",
                    models.CharField(
                        max_length=255,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\Acus_\\w+\\Z", "A customer's id at Stripe starts with cus_."
                            )
                        ],
                        verbose_name="id at the gateway",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="WebhookEvent",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("type", models.TextField()),
                ("intent_id", models.TextField(db_index=True, verbose_name="PaymentIntent")),
                (
                    "order_id",
                    models.UUIDField(blank=True, help_text="Empty if no payment has that PaymentIntent.", null=True),
                ),
                (
                    "received_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now(), db_index=True),
                ),
            ],
        ),
        migrations.AddField(
            model_name="payment",
            name="dispute",
            field=models.TextField(blank=True, db_default="", default="", help_text="Its status at the gateway."),
        ),
        migrations.AddField(
            model_name="payment",
            name="ordered_at",
            field=models.DateTimeField(blank=True, help_text="Far before its creation, after a restore.", null=True),
        ),
        migrations.AddField(
            model_name="payment",
            name="repaid_by",
            field=models.TextField(blank=True, db_default="", default="", help_text="If not by a refund."),
        ),
    ]
