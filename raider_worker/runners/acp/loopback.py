"""The worker's one HTTP server, on which its outside program reaches the Hall's tools and the model."""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import uvicorn
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.routing import Mount, Router
from starlette.types import ASGIApp, Receive, Scope, Send

log = logging.getLogger(__name__)

_TOKEN_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")  # where vendors put a key
_KEEP_ALIVE = 24 * 3600  # seconds; the client closes first, so it never reuses a connection that we closed


class Loopback:
    """Listens on 127.0.0.1, and answers only requests that carry `token` in place of an API key."""

    def __init__(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self.token = f"hall-{secrets.token_hex(24)}"
        self._router = Router(redirect_slashes=False)
        self._open_posts = 0  # a GET may be a stream that never ends
        self._last_post = 0.0

    def idle_since(self) -> float:
        """The monotonic time at which the program last waited for a tool or the model."""
        return time.monotonic() if self._open_posts else self._last_post

    def mount(self, prefix: str, app: ASGIApp) -> str:
        """Gives `app` the requests below `prefix`, such as "/hall", and returns the URL of that prefix."""
        self._router.routes.insert(0, Mount(prefix, app))  # it replaces an earlier app with that prefix
        return self.url + prefix

    def mount_fallback(self, app: ASGIApp) -> None:
        """Gives `app` the requests for all other paths."""
        self._router.default = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._has_token(HTTPConnection(scope)):
            self._open_posts += (is_post := scope["method"] == "POST")
            try:
                await self._router(scope, receive, send)
            finally:
                if is_post:
                    self._open_posts, self._last_post = self._open_posts - 1, time.monotonic()
        else:
            error = {"type": "authentication_error", "message": "This is not the token of this agent's run."}
            await JSONResponse({"type": "error", "error": error}, 401)(scope, receive, send)

    def _has_token(self, request: HTTPConnection) -> bool:
        given = (request.headers.get(name, "").rpartition(" ")[2] for name in _TOKEN_HEADERS)
        return any(secrets.compare_digest(one.encode(), self.token.encode()) for one in given)


@asynccontextmanager
async def serve_loopback() -> AsyncIterator[Loopback]:
    """Serves until the block ends, which cancels the requests that are still open."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # asyncio would not set it on this socket's connections, and a reply's last write would wait 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        loopback = Loopback(listener.getsockname()[1])
        scopes: set[anyio.CancelScope] = set()

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            with anyio.CancelScope() as request:
                scopes.add(request)
                try:
                    await loopback(scope, receive, send)
                except Exception:
                    log.exception("the request for %s failed", scope["path"])
                finally:
                    scopes.remove(request)

        config = uvicorn.Config(
            app,
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="critical",  # it takes a reply that is cut on purpose for an error
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE,
        )
        config.load()
        # Its `serve` would take the worker's signals, and wake ten times a second.
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        await server.startup([listener])
        try:
            yield loopback
        finally:
            server.servers[0].close()
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            with anyio.move_on_after(5, shield=True):
                await anyio.lowlevel.checkpoint()  # the requests first learn that their clients are gone
                for request in scopes:
                    request.cancel()
                await asyncio.gather(*server.server_state.tasks, return_exceptions=True)
