"""Keeps siblings that start together from each paying to write the same prefix to the provider's cache.

An entry can be read only once the reply that writes it has begun. So one call goes first.
"""

from collections.abc import Hashable
from typing import Any

import anyio

from hall.gateway.engines.adapter import Adapter, Listener
from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.model import Completion, Endpoint, ModelRequest
from raider_worker.protocol.providers import PROVIDERS

MAX_WAIT = 5.0
LIFETIME = 300.0  # of an entry, from the start of the last call that used it


class _Write:
    """Stands in for the first call's listener. The Messages API begins a reply with its usage."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self.deadline = anyio.current_time() + MAX_WAIT
        self.has_begun = False
        self.settled = anyio.Event()

    def on_usage(self, usage: Usage) -> None:
        self.has_begun = True
        self.settled.set()
        self._listener.on_usage(usage)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._listener, name)


class FirstWriter:
    """An adapter around one for the Messages API."""

    def __init__(self, adapter: Adapter, endpoint: Endpoint) -> None:
        self._adapter = adapter
        # Many compatible servers have no cache, and waiting would gain nothing. One that has says so.
        self._caches = endpoint.cloud.caches if endpoint.cloud else endpoint.url == PROVIDERS["anthropic"].url
        self._writes: dict[Hashable, _Write] = {}
        self._used_at: dict[Hashable, float] = {}

    async def stream(self, request: ModelRequest, listener: Listener) -> Completion:
        if self._caches:
            return await self._stream_in_turn(request, listener)
        completion = await self._adapter.stream(request, listener)
        self._caches |= completion.usage.cache_read_tokens + completion.usage.cache_write_tokens > 0
        return completion

    async def aclose(self) -> None:
        await self._adapter.aclose()

    async def _stream_in_turn(self, request: ModelRequest, listener: Listener) -> Completion:
        prefix = request.model, hash(request.system), hash(tuple(tool.name for tool in request.tools))
        if write := self._writes.get(prefix):
            with anyio.CancelScope(deadline=write.deadline):
                while write and not write.has_begun:  # if it fails, the next call goes first
                    await write.settled.wait()
                    write = write if write.has_begun else self._writes.get(prefix)
        now = anyio.current_time()
        if prefix in self._writes:
            return await self._adapter.stream(request, listener)
        if now < self._used_at.get(prefix, -LIFETIME) + LIFETIME:
            self._used_at[prefix] = now
            return await self._adapter.stream(request, listener)
        self._used_at = {each: at for each, at in self._used_at.items() if now < at + LIFETIME}
        write = self._writes[prefix] = _Write(listener)
        try:
            return await self._adapter.stream(request, write)
        finally:
            del self._writes[prefix]
            write.settled.set()
            if write.has_begun:
                self._used_at[prefix] = now
