"""`makemigrations --check` without a database, which it would otherwise wait for, only to compare histories."""

import os
from unittest.mock import patch

import django
from django.core.management import call_command

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    django.setup()
    with patch("django.db.migrations.loader.MigrationLoader.check_consistent_history"):
        call_command("makemigrations", "--check", "--dry-run")
