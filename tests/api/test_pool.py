import time
from threading import Barrier

import pytest
from django.db import connections

from orders.models import Order
from tests.support.processes import at_once

pytestmark = pytest.mark.django_db(databases=["orders"], transaction=True)


def session():
    with connections["orders"].cursor() as sql:
        sql.execute("SELECT pg_backend_pid()")
        return sql.fetchone()[0]


@pytest.mark.parametrize("callers", [1, 8])
@pytest.mark.alone
def test_a_pool_whose_sessions_have_all_ended_serves_at_once(callers):
    session()
    others = connections["orders"].pool.max_size - 1
    all_open = Barrier(others)
    ended = at_once(*[lambda: (session(), all_open.wait())[0]] * others)
    with connections["orders"].cursor() as sql:
        sql.execute("SELECT pg_terminate_backend(pid, 5000) FROM unnest(%s::int[]) pid", [ended])

    started = time.monotonic()
    served = at_once(*[session] * callers)

    assert time.monotonic() - started < 2
    assert set(served).isdisjoint(ended)


def test_a_statement_that_repeats_is_prepared():
    for _ in range(4):
        Order.objects.filter(customer_id=1).exists()

    with connections["orders"].cursor() as sql:
        sql.execute("SELECT FROM pg_prepared_statements WHERE statement LIKE %s", ["%orders_order%customer_id%"])
        assert sql.rowcount


def test_the_connection_that_was_used_last_is_used_next():
    both_open = Barrier(2)
    at_once(*[lambda: (session(), both_open.wait())] * 2)

    assert len({at_once(session)[0] for _ in range(4)}) == 1


def test_a_query_may_have_more_parameters_than_postgresql_can_bind():
    assert not Order.objects.filter(customer_id__in=range(70_000), currency__contains="%").exists()


def test_a_prepared_read_outlives_a_change_of_its_columns_type():
    def migrate(statement):
        with connections["orders"].cursor() as sql:
            sql.execute(statement)

    def read():
        with connections["orders"].cursor() as sql:
            sql.execute("SELECT name FROM widened WHERE name = %s", ["a"])
            return sql.fetchall()

    migrate("CREATE TABLE widened AS SELECT 'a'::varchar(1) AS name")
    try:
        before = [read() for _ in range(4)]
        at_once(lambda: migrate("ALTER TABLE widened ALTER name TYPE varchar(2)"))
        assert read() == before[-1] == [("a",)]
    finally:
        migrate("DROP TABLE widened")
