import uuid
from decimal import Decimal

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

MOVES_FORWARD = """
    CREATE FUNCTION orders_refuse_going_back() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        RAISE check_violation USING MESSAGE = 'order ' || OLD.id || ' cannot go back on being ' || OLD.status;
    END $$;

    CREATE TRIGGER order_moves_forward BEFORE UPDATE ON orders_order FOR EACH ROW
    WHEN (
        (OLD.status, OLD.cancel_reason) <> (NEW.status, NEW.cancel_reason)
        AND (OLD.status IN ('shipped', 'cancelled') OR NEW.status = 'pending')
    )
    EXECUTE FUNCTION orders_refuse_going_back();
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Clock",
            fields=[
                ("id", models.SmallIntegerField(primary_key=True, serialize=False)),
                ("reading", models.DurationField()),
                ("ticked_at", models.DateTimeField()),
            ],
            options={
                "constraints": [models.CheckConstraint(condition=models.Q(("id", 1)), name="one_clock")],
            },
        ),
        migrations.CreateModel(
            name="Order",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("customer_id", models.BigIntegerField()),
                ("customer_email", models.EmailField(blank=True, max_length=254)),
                (
                    "items",
                    models.JSONField(
                        help_text="The lines, with the names and prices that they had when the order was placed."
                    ),
                ),
                ("total", models.DecimalField(decimal_places=2, max_digits=8)),
                ("currency", models.CharField(max_length=3)),
                ("shipping_address", models.JSONField(blank=True, null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("confirmed_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("confirmed", "Confirmed"),
                            ("shipped", "Shipped"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="pending",
                        max_length=16,
                    ),
                ),
                (
                    "cancel_reason",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("out_of_stock", "Out Of Stock"),
                            ("payment_declined", "Payment Declined"),
                            ("timed_out", "Timed Out"),
                            ("customer_request", "Customer Request"),
                            ("undeliverable", "Undeliverable"),
                        ],
                        max_length=32,
                    ),
                ),
                ("stock_reserved", models.BooleanField(default=False)),
                ("payment_authorized", models.BooleanField(default=False)),
                (
                    "step",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("window", "In the cancellation window"),
                            ("capturing", "Capturing the payment"),
                            ("shipping", "Booking the shipment"),
                            ("recalling", "Cancelling the shipment"),
                            ("refunding_refused", "Refunding a refused shipment"),
                            ("refunding_recalled", "Refunding a cancelled shipment"),
                        ],
                        max_length=24,
                    ),
                ),
                (
                    "repeats",
                    models.PositiveIntegerField(
                        default=0, help_text="How often this step's command has been sent again."
                    ),
                ),
                ("sequence", models.PositiveBigIntegerField(help_text="The number of the order's latest event.")),
                (
                    "due",
                    models.DurationField(
                        blank=True, help_text="The clock's reading at which the order stops waiting.", null=True
                    ),
                ),
                (
                    "cause",
                    models.TextField(blank=True, help_text="The event chain that a cancellation or a timer continues."),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["created_at", "id"], name="orders_newest"),
                    models.Index(fields=["customer_id", "created_at", "id"], name="orders_of_customer"),
                    models.Index(condition=models.Q(("due__isnull", False)), fields=["due"], name="orders_waiting"),
                    models.Index(
                        condition=models.Q(("step", "window")), fields=["confirmed_at"], name="orders_in_window"
                    ),
                    models.Index(
                        condition=models.Q(("repeats__gt", 0)), fields=["created_at", "id"], name="orders_stuck"
                    ),
                    models.Index(
                        condition=models.Q(("status", "cancelled")),
                        fields=["cancel_reason", "created_at"],
                        name="orders_cancelled",
                    ),
                ],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("status__in", ["pending", "confirmed", "shipped", "cancelled"])),
                        name="order_status_is_known",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("total", 0), ("total__gte", Decimal("0.50")), _connector="OR"),
                        name="order_total_is_chargeable",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(
                                (
                                    "cancel_reason__in",
                                    [
                                        "out_of_stock",
                                        "payment_declined",
                                        "timed_out",
                                        "customer_request",
                                        "undeliverable",
                                    ],
                                ),
                                ("status", "cancelled"),
                            ),
                            models.Q(models.Q(("status", "cancelled"), _negated=True), ("cancel_reason", "")),
                            _connector="OR",
                        ),
                        name="order_has_reason_iff_cancelled",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("status__in", ["pending", "cancelled"]),
                            models.Q(("payment_authorized", True), ("stock_reserved", True)),
                            _connector="OR",
                        ),
                        name="order_is_confirmed_by_both_answers",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(
                                ("status", "confirmed"),
                                (
                                    "step__in",
                                    [
                                        "window",
                                        "capturing",
                                        "shipping",
                                        "recalling",
                                        "refunding_refused",
                                        "refunding_recalled",
                                    ],
                                ),
                            ),
                            models.Q(models.Q(("status", "confirmed"), _negated=True), ("step", "")),
                            _connector="OR",
                        ),
                        name="order_has_step_iff_confirmed",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("status__in", ("shipped", "cancelled")),
                            ("step", "window"),
                            ("due__isnull", False),
                            _connector="OR",
                        ),
                        name="waiting_order_has_deadline",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("status__in", ("shipped", "cancelled")), _negated=True),
                            ("due", None),
                            _connector="OR",
                        ),
                        name="ended_order_has_no_deadline",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Price",
            fields=[
                ("sku", models.CharField(max_length=64, primary_key=True, serialize=False, verbose_name="SKU")),
                ("name", models.TextField()),
                ("amount", models.DecimalField(decimal_places=2, max_digits=8)),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(condition=models.Q(("amount__gte", 0)), name="price_is_not_negative")
                ],
            },
        ),
        migrations.CreateModel(
            name="IdempotencyKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("customer_id", models.BigIntegerField()),
                ("key", models.CharField(max_length=255)),
                ("fingerprint", models.CharField(max_length=64)),
                ("created_at", models.DateTimeField(db_index=True)),
                ("order", models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, to="orders.order")),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("customer_id", "key"), name="one_order_per_key")],
            },
        ),
        migrations.RunSQL(MOVES_FORWARD, "DROP FUNCTION orders_refuse_going_back CASCADE"),
    ]
