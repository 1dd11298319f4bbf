"""Calling a handler, and making sure that it has really run."""

import re
from asyncio import CancelledError
from collections.abc import Callable
from typing import Any

from django.db import connections
from msgspec.structs import replace
from opentelemetry.trace import SpanKind

from outbox import tracing
from outbox.errors import PermanentError
from outbox.inbox import current, envelopes
from outbox.inbox.consumers import Consumer
from outbox.inbox.messages import Message
from outbox.messages import flows
from outbox.publishing import causes, replayed_output
from outbox.runtime import callables
from outbox.runtime.context import Holding
from outbox.transactions import require_intact

_ENDS_TRANSACTION = re.compile(r"(?:^|;)\s*(?:commit|rollback)(?:\s+work|\s+transaction)?\s*(?:;|$)", re.IGNORECASE)


class HandlerDidNotRun(PermanentError):
    pass


class HandlerExited(Exception):
    pass


class ConnectionClosed(Exception):
    """The transaction has gone with the connection, and with it the work of the whole batch."""


def call(consumer: Consumer, messages: list[Message]) -> None:
    """Only a batch handler is given several."""
    last, cause = _cause_of(messages) if len(messages) > 1 else (messages[0], messages[0].cause)
    handler, database = last.handler, connections[consumer.using]
    assert handler
    try:
        with (
            Holding(causes.current, cause),
            tracing.continued(cause.traceparent if cause else ""),
            flows.running(handler.step),
            replayed_output.treated_as(last.replay),
            current.handling(None if handler.batch else last.record),
            tracing.about(ids(consumer, last)),
            tracing.span(f"handle {last.type}", SpanKind.CONSUMER),
            database.execute_wrapper(_keep_the_transaction),
        ):
            decoded = [envelopes.decode(message) for message in messages]
            _run(handler.call, decoded if handler.batch else decoded[0], handler.step.name)
    except (SystemExit, CancelledError) as error:
        raise HandlerExited(f"The handler raised {error!r}.") from error
    finally:
        if database.closed_in_transaction:
            raise ConnectionClosed(
                "The handler closed its database connection, as close_old_connections() does, and lost its transaction."
            )
    require_intact(consumer.using, "handler")


def _cause_of(batch: list[Message]) -> tuple[Message, causes.Cause | None]:
    """What a batch handler publishes joins the longest chain, so that a loop still ends."""
    last = max(reversed(batch), key=lambda message: message.cause.hops if message.cause else 0)
    if last.cause and any(message.about != last.about for message in batch):
        return last, replace(last.cause, about="")  # Or forgetting one aggregate would discard the others' jobs.
    return last, last.cause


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
