from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0002_cancelled_by_shop"),
    ]

    operations = [
        migrations.AddField(
            model_name="order",
            name="short_skus",
            field=models.JSONField(blank=True, db_default=[], default=list, help_text="Those that were out of stock."),
        ),
        migrations.AddField(
            model_name="order",
            name="tracking_number",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
    ]
