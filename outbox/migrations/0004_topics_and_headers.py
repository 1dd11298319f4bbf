"""Neither rewrites outbox_event nor holds up its writers, and can be run again after an interruption."""

import time
from collections.abc import Callable
from typing import Any

from django.db import OperationalError, migrations, models, transaction
from psycopg.errors import LockNotAvailable

ADD_COLUMNS = """
    ALTER TABLE outbox_event
        ADD COLUMN IF NOT EXISTS topic text NOT NULL DEFAULT '',
        ADD COLUMN IF NOT EXISTS extra_headers jsonb NOT NULL DEFAULT '{}',
        ADD COLUMN IF NOT EXISTS route text,
        ALTER COLUMN payload DROP NOT NULL;

    CREATE OR REPLACE FUNCTION outbox_default_route() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF NEW.shard >= 64 THEN
            RAISE 'Version 0.1 would send this event without its topic and headers. Republish it with a later one.';
        END IF;
        NEW.route := NEW.aggregate_type;
        RETURN NEW;
    END $$;

    DROP TRIGGER IF EXISTS outbox_default_route ON outbox_event;
    CREATE TRIGGER outbox_default_route BEFORE INSERT ON outbox_event
        FOR EACH ROW WHEN (NEW.route IS NULL) EXECUTE FUNCTION outbox_default_route();
"""
DROP_COLUMNS = """
    DO $$ BEGIN
        IF EXISTS (SELECT FROM outbox_event WHERE shard >= 64) THEN
            RAISE 'Some events would lose their topic or headers. Let them be sent, and delete those with shard >= 64.';
        END IF;
    END $$;
    DROP TRIGGER outbox_default_route ON outbox_event;
    DROP FUNCTION outbox_default_route;
    ALTER TABLE outbox_event DROP topic, DROP extra_headers, DROP route, ALTER payload SET NOT NULL;
"""
NUMBER = ["aggregate_id", "aggregate_type", "sequence"]

Step = Callable[[Any, Any], None]


def briefly(statements: str) -> Step:
    """Every writer would queue behind an ALTER TABLE that waits for a long transaction, so it gives way and returns."""

    def run(apps: Any, editor: Any) -> None:
        while True:
            try:
                with transaction.atomic(using=editor.connection.alias):
                    editor.execute("SET LOCAL lock_timeout = '1500ms'")  # Autovacuum yields after a second.
                    editor.execute(statements, None)
                return
            except OperationalError as error:
                if not isinstance(error.__cause__, LockNotAvailable):
                    raise
                time.sleep(3)

    return run


def number_by(columns: list[str]) -> Step:
    def run(apps: Any, editor: Any) -> None:
        editor.execute("DROP INDEX CONCURRENTLY IF EXISTS outbox_event_renumber")  # An interrupted build is invalid.
        editor.execute(f"CREATE UNIQUE INDEX CONCURRENTLY outbox_event_renumber ON outbox_event ({', '.join(columns)})")
        briefly("""
            ALTER TABLE outbox_event DROP CONSTRAINT outbox_event_number,
                ADD CONSTRAINT outbox_event_number UNIQUE USING INDEX outbox_event_renumber
        """)(apps, editor)

    return run


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("outbox", "0003_record_timestamps"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.RunPython(briefly(ADD_COLUMNS), briefly(DROP_COLUMNS)),
                migrations.RunPython(number_by([*NUMBER, "topic"]), number_by(NUMBER)),
            ],
            state_operations=[
                migrations.AddField(
                    "outboxevent", "topic", models.TextField(db_default="", help_text="Unless it is its aggregate's.")
                ),
                migrations.AddField("outboxevent", "extra_headers", models.JSONField(db_default={})),
                migrations.AddField("outboxevent", "route", models.TextField(null=True)),
                migrations.AlterField("outboxevent", "payload", models.BinaryField(null=True)),
                migrations.RemoveConstraint("outboxevent", "outbox_event_number"),
                migrations.AddConstraint(
                    "outboxevent", models.UniqueConstraint(fields=[*NUMBER, "topic"], name="outbox_event_number")
                ),
            ],
        ),
    ]
