"""What the clock and a second connection do to a table of intents."""

from concurrent.futures import ThreadPoolExecutor

from django.db import connections
from django.db.models.functions import Now

from tests.support.waiting import eventually


def make_due(model):
    """Let every backoff and lease run out."""
    return model.objects.exclude(due_at=None).update(due_at=Now())


def in_thread(function, *arguments):
    def run():
        try:
            return function(*arguments)
        finally:
            connections.close_all()

    pool = ThreadPoolExecutor(1)
    future = pool.submit(run)
    pool.shutdown(wait=False)
    return future


def until_blocked_or_done(future, using):
    def blocks_someone():
        with connections[using].cursor() as sql:
            sql.execute("SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))")
            return sql.fetchone()

    eventually(lambda: future.done() or blocks_someone())
