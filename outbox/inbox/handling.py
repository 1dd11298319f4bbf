"""Calling a handler, and making sure that it has really run."""

import re
from asyncio import CancelledError
from collections.abc import Callable
from typing import Any

from django.db import connections, transaction
from opentelemetry.trace import SpanKind
from psycopg.pq import TransactionStatus

from outbox import callables, causes, codecs, flows, tracing
from outbox.consumers import Consumer
from outbox.errors import PermanentError
from outbox.inbox.messages import Message

_ENDS_TRANSACTION = re.compile(r"(?:^|;)\s*(?:commit|rollback)(?:\s+work|\s+transaction)?\s*(?:;|$)", re.IGNORECASE)


class HandlerDidNotRun(PermanentError):
    pass


class HandlerExited(Exception):
    pass


class ConnectionClosed(Exception):
    """The transaction has gone with the connection, and with it the work of the whole batch."""


def call(consumer: Consumer, message: Message) -> None:
    kind, handler, step = consumer._handlers[message.aggregate[0], message.type]
    database = connections[consumer.using]
    try:
        with (
            causes.following(message.cause),
            flows.running(step),
            tracing.about(ids(consumer, message)),
            tracing.span(f"handle {message.type}", SpanKind.CONSUMER),
            database.execute_wrapper(_keep_the_transaction),
        ):
            _run(handler, codecs.decode(message.content_type, message.record.value, kind), step.name)
    except (SystemExit, CancelledError) as error:
        raise HandlerExited(f"The handler raised {error!r}.") from error
    finally:
        if database.closed_in_transaction:
            raise ConnectionClosed(
                "The handler closed its database connection, as close_old_connections() does, and lost its transaction."
            )
    # A handler that swallowed a database error has doomed the transaction, which would roll back in silence.
    database.validate_no_broken_transaction()
    if database.connection.pgconn.transaction_status == TransactionStatus.INERROR:
        raise transaction.TransactionManagementError(
            "The handler caught a database error, which has aborted its transaction. Put atomic() around that query."
        )


def ids(consumer: Consumer, message: Message) -> dict[str, str]:
    kind, key = message.aggregate
    return {"consumer": consumer.name, "event_id": message.id, "aggregate_type": kind, "aggregate_id": key}


def _run(handler: Callable[[Any], object], argument: object, name: str) -> None:
    """A decorator can hide that a function is async, so the check at its declaration is not enough."""
    if not callables.runs_to_its_end(handler, argument):
        raise HandlerDidNotRun(
            f"The body of {name} has not run. "
            "A handler cannot be async or a generator, since it has to finish inside its transaction."
        )


def _keep_the_transaction(execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
    """A COMMIT would store the earlier messages' writes without their offset, and they would run again."""
    if isinstance(sql, str) and _ENDS_TRANSACTION.search(sql):
        raise PermanentError(
            "A handler may not COMMIT or ROLLBACK, since its transaction is the consumer's. Use atomic()."
        )
    return execute(sql, *rest)
