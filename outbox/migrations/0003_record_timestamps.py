from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("outbox", "0002_sources_and_skips")]

    operations = [
        migrations.AddField(
            model_name="parkedmessage",
            name="timestamp",
            field=models.BigIntegerField(help_text="The record's own, in milliseconds since 1970.", null=True),
        ),
    ]
