"""Pools SDK clients, isolated from the environment, so that a call's overhead does not grow with load."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import anyio
import httpx2

from hall.gateway.engines.sdk import load_sdk
from hall.protocol.caller import Headers
from raider_worker.protocol.model import Endpoint
from raider_worker.system.network.route import CONNECT_TIMEOUT, Route

# httpx2 scans all of a client's connections whenever a request starts or ends, so clients stay small.
STREAMS_PER_CLIENT = 16


class ClientPool:
    stream_type = ""  # the content type of a stream that is not server-sent events
    broken_stream: tuple[type[Exception], ...] = ()  # what the decoder of such a stream raises

    def __init__(
        self, endpoint: Endpoint, key: str, variables: Mapping[str, str], headers: Headers = ()
    ) -> None:
        self._is_anthropic = endpoint.api == "messages"
        self.sdk = load_sdk("anthropic" if self._is_anthropic else "openai")
        self._url = endpoint.url
        self._key = key or "none"  # given no key, an SDK looks for one in the environment and on disk
        self._headers = headers
        self.route = Route(endpoint.url, variables)
        self._clients = [self._new_client()]
        self._available = self._clients * STREAMS_PER_CLIENT  # each client, once per stream it can add

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Any]:
        if not self._available:
            self._clients.append(self._new_client())
            self._available = self._clients[-1:] * STREAMS_PER_CLIENT
        client = self._available.pop()
        try:
            yield client
        finally:
            self._available.append(client)
            if len(self._available) == len(self._clients) * STREAMS_PER_CLIENT:
                await self._shrink(keep=1)  # idle: close the sockets that a burst opened

    def payload(self, body: bytes) -> dict[str, Any]:
        """The argument of `post` that carries the encoded body."""
        return {"content": body}

    async def aclose(self) -> None:
        await self._shrink(keep=0)

    async def _shrink(self, keep: int) -> None:
        self._clients, surplus = self._clients[:keep], self._clients[keep:]
        self._available = self._clients * STREAMS_PER_CLIENT
        with anyio.CancelScope(shield=True):
            for client in surplus:
                await client.close()

    def _new_client(self) -> Any:
        settings = {
            "api_key": self._key,
            "base_url": self._url,
            "max_retries": 0,
            "timeout": httpx2.Timeout(None, connect=CONNECT_TIMEOUT),
            # Follows no redirects, and uses the run's environment, not this process's.
            "http_client": self.route.async_client(event_hooks={"request": [self._add_headers]}),
        }
        if self._is_anthropic:
            client = self._construct(settings | {"open_telemetry": False})
        else:
            client = self._construct(settings)
            client.organization = client.project = client.admin_api_key = None
        # Filled from this process's *_CUSTOM_HEADERS, which may be for another endpoint. No argument
        # turns that off, and `copy(set_default_headers=...)` reads the variable again.
        client._custom_headers = {}
        return client

    def _construct(self, settings: dict[str, Any]) -> Any:
        return (self.sdk.AsyncAnthropic if self._is_anthropic else self.sdk.AsyncOpenAI)(**settings)

    async def _add_headers(self, request: httpx2.Request) -> None:
        """Runs after the SDK sets its headers, so that ours replace them whatever their case."""
        request.headers.update(self._headers)
