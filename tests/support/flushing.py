"""Empties the databases after a transactional test, in a fraction of the time that Django's `flush` takes."""

import pytest
from django.apps import apps
from django.db import connections
from django.db.models.signals import post_migrate
from django.test import TransactionTestCase

# Django's `flush` rewrites every table and index, and then makes every permission again.
# A table that has never held a row, even one that was rolled back, has no page.
USED_TABLES = """
    SELECT oid::regclass::text FROM pg_class
    WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace AND pg_relation_size(oid) > 0
        AND relname NOT IN ('django_migrations', 'django_content_type', 'auth_permission')
"""


def flush(using):
    with connections[using].cursor() as sql:
        sql.execute(USED_TABLES)
        if tables := [name for (name,) in sql.fetchall()]:
            sql.execute(f"TRUNCATE {', '.join(tables)} CASCADE")
    outbox = apps.get_app_config("outbox")
    post_migrate.send(outbox, app_config=outbox, verbosity=0, interactive=False, using=using)


@pytest.fixture(scope="session", autouse=True)
def _flush_only_what_was_used():
    def flush_all(case):
        for using in case._databases_names(include_mirrors=False):
            flush(using)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TransactionTestCase, "_fixture_teardown", flush_all)
        yield
