"""The program's model API: hands each HTTP request to the Hall, which adds the key and counts the cost."""

from collections.abc import Callable
from functools import partial

import anyio
import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.relay import MAX_BODY_BYTES, HttpRequest, ReplyPiece, refusal
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.launch import LoopbackAccess
from raider_worker.runners.acp.loopback import Loopback
from raider_worker.system.concurrency import background
from raider_worker.system.ids import new_id
from raider_worker.transport.link import Link

_ENCODINGS = ("identity", "gzip", "deflate", "zstd")


def serve_model(context: Context, loopback: Loopback) -> LoopbackAccess:
    proxy = ModelProxy(context.link, context.fail, lambda *call: context.meter.count(*call))

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        context.has_used_proxy |= scope.get("method") == "POST"
        await proxy(scope, receive, send)

    loopback.mount_fallback(serve)
    return LoopbackAccess(loopback.url, loopback.token)


class ModelProxy:
    """An ASGI app for the loopback server, which checks the token.

    `on_failure` gets what ends the agent: a spent budget, or a provider that the gateway has given up on.
    It is called before the program gets an error, which the program might only retry.
    """

    def __init__(
        self,
        link: Link,
        on_failure: Callable[[RaiderError], None],
        on_usage: Callable[[str, Usage, float | None], None],
    ) -> None:
        self._link = link
        self._on_failure = on_failure
        self._on_usage = on_usage

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        try:
            request = await _read(Request(scope, receive))
        except ClientDisconnect:
            return
        if isinstance(request, ReplyPiece):
            await _write(send, request)
            return
        with anyio.CancelScope() as relaying:
            async with background(partial(_cancel_on_disconnect, receive, relaying)):
                await self._relay(request, send)

    async def _relay(self, request: HttpRequest, send: Send) -> None:
        key, piece, has_begun = new_id(), None, False
        try:
            while piece is None or not piece.end:
                piece = await self._link.relay(key, None if piece else request)
                if billed := piece.billed:
                    self._on_usage(billed.model, billed.usage, billed.cost)
                if has_begun := has_begun or piece.status > 0:
                    await _write(send, piece)
        except RaiderError as error:
            self._on_failure(error)
            if not has_begun:
                await _write(send, refusal(400, str(error)))
        finally:
            if piece is None or not piece.end:
                self._link.drop_relayed(key)


async def _read(request: Request) -> HttpRequest | ReplyPiece:
    """Returns the request, or its refusal."""
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in _ENCODINGS:
        return refusal(415, f"the content encoding {encoding} is not supported")
    # httpx2 decompresses in small steps, but only for a response.
    decoder = httpx2.Response(200, headers={"content-encoding": encoding}, content=request.stream())
    body = bytearray()
    try:
        async for chunk in decoder.aiter_bytes():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                return refusal(413, f"the request is too large: the limit is {MAX_BODY_BYTES >> 20} MiB")
    except httpx2.DecodingError:
        return refusal(400, f"the request's body is not valid {encoding}")
    path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    headers = {name: ",".join(request.headers.getlist(name)) for name in request.headers}
    return HttpRequest(request.method, path, query, headers, bytes(body))


async def _write(send: Send, piece: ReplyPiece) -> None:
    """A cut reply stays unfinished, so the server drops the connection, as the provider did."""
    if piece.status:
        headers = [(name.encode(), value.encode()) for name, value in piece.headers.items()]
        await send({"type": "http.response.start", "status": piece.status, "headers": headers})
    await send({"type": "http.response.body", "body": piece.body, "more_body": piece.end != "whole"})


async def _cancel_on_disconnect(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
