from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False  # So that payments go on while a large table is read.

    dependencies = [("payments", "0002_customers_and_webhooks")]

    operations = [
        # An interrupted build leaves an invalid index behind.
        migrations.RunSQL("DROP INDEX CONCURRENTLY IF EXISTS payment_disputed", migrations.RunSQL.noop),
        AddIndexConcurrently(
            model_name="payment",
            index=models.Index(condition=~models.Q(dispute=""), fields=["dispute"], name="payment_disputed"),
        ),
    ]
