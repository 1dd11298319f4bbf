"""An order's history as server-sent events."""

import json
from collections.abc import AsyncIterator

from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connections
from django.http import StreamingHttpResponse

from orders import history
from orders.models import FINAL, Order
from orders.streams.serializers import StepSerializer
from orders.streams.watcher import watcher

MEDIA_TYPE = "text/event-stream"
# Shows a proxy that the stream is alive, and shows us, when the write fails, that its client is not.
KEEP_ALIVE = ": keep-alive\n\n"


def response(order: Order, after: int) -> StreamingHttpResponse:
    headers = {"Cache-Control": "no-store, no-transform", "X-Accel-Buffering": "no"}  # Or nginx holds events back.
    return StreamingHttpResponse(_messages(order, after), content_type=MEDIA_TYPE, headers=headers)


async def _messages(order: Order, after: int) -> AsyncIterator[str]:
    # Django keeps a request's connections, authentication's too, until its response ends. Ten streams would take all.
    await sync_to_async(connections.close_all)()
    yield "retry: 1000\n\n"
    while True:
        for step in history.steps(order, after):
            yield f"id: {step.sequence}\ndata: {json.dumps(StepSerializer(step).data)}\n\n"
            after = step.sequence
        if order.status in FINAL:
            return
        while not (newer := await watcher.newer(order, timeout=settings.STREAM_KEEP_ALIVE.total_seconds())):
            if watcher.closing:
                return  # The client reconnects, to a process that is staying.
            yield KEEP_ALIVE
        order = newer
