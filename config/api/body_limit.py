"""Refuses an oversized body while it arrives. Django would first spool all of it to disk, however long."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from django.conf import settings

from config.api.problems import BodyTooLarge, problem

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Mapping[str, Any]], Awaitable[None]]
Application = Callable[[dict[str, Any], Receive, Send], Awaitable[None]]

# A client that is cut off while writing may never read the answer, so one that is not far over is heard out.
PATIENCE = 8


def limit_bodies(application: Application) -> Application:
    async def limited(scope: dict[str, Any], receive: Receive, send: Send) -> None:
        received = 0

        async def counting() -> Mapping[str, Any]:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received <= PATIENCE * settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
                return message
            response = problem(BodyTooLarge())
            headers = [(b"content-type", response["Content-Type"].encode()), (b"connection", b"close")]
            await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
            await send({"type": "http.response.body", "body": response.content})
            return {"type": "http.disconnect"}

        await application(scope, counting, send)

    return limited
