"""Serves a request with one visit to a thread.

Django's own ASGI handler starts a thread for each request, and goes back and forth between it and the event loop for
each middleware and signal. That is a third of what an order costs. Only streams and static files need it.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import IO, Any

from django.core import signals
from django.core.exceptions import RequestAborted
from django.core.handlers.asgi import ASGIHandler, get_script_prefix
from django.http import HttpResponseBase
from django.urls import set_script_prefix

# As many as granian has connections, so that requests which wait for one database hold up no others.
MAX_THREADS = 4096


class Handler(ASGIHandler):
    def __init__(self) -> None:
        self._asynchronous = ASGIHandler()
        self._threads = ThreadPoolExecutor(MAX_THREADS, "request")
        self.load_middleware(is_async=False)

    async def handle(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if "/static/" in scope["path"] or scope["path"].endswith(("/stream", "/stream/")):
            await self._asynchronous.handle(scope, receive, send)
            return
        try:
            body = await self.read_body(receive)
        except RequestAborted:
            return
        with body:
            loop = asyncio.get_running_loop()
            response = await loop.run_in_executor(self._threads, copy_context().run, self._respond, scope, body)
        await self.send_response(response, send)

    def _respond(self, scope: dict[str, Any], body: IO[bytes]) -> HttpResponseBase:
        set_script_prefix(get_script_prefix(scope))
        signals.request_started.send(sender=type(self), scope=scope)
        request, refusal = self.create_request(scope, body)
        response = self.get_response(request) if request else refusal
        assert response is not None
        response.close()  # In this thread, whose database connections it gives back.
        return response
