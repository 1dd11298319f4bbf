"""Looks for a text in every column of a database, as a reader of its dump would."""

from django.db import connections


def tables_holding(alias, text):
    with connections[alias].cursor() as sql:
        return tables_of_cursor_holding(sql, text)


def tables_of_cursor_holding(sql, text):
    """As text, or inside a payload, which PostgreSQL writes in hex."""
    sql.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    found = set()
    for (table,) in sql.fetchall():
        sql.execute(
            f'SELECT FROM "{table}" whole WHERE strpos(whole::text, %s) + strpos(whole::text, %s) > 0 LIMIT 1',
            [text, text.encode().hex()],
        )
        found |= {table} if sql.rowcount else set()
    return found
