from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="order",
            name="cancelled_by_shop",
            field=models.BooleanField(db_default=False, default=False, help_text="By staff, not by its customer."),
        ),
    ]
