"""Sends an outside agent's request with the key, and passes the reply on unchanged but for secrets."""

import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio
import httpx2
from msgspec.structs import replace

from hall.config.parsers.headers import SHORTEST_SECRET, secret_values
from hall.gateway.engines.adapter import Listener
from hall.gateway.engines.dialects.base import parse_object
from hall.gateway.engines.errors import ErrorTranslator
from hall.gateway.engines.pacing import paced
from hall.gateway.engines.relay_meter import Meter
from hall.gateway.engines.streaming import PING_TIMEOUTS, STREAM_TIMEOUT
from hall.protocol.model_calls import ModelCall, RelayedRequest, SendPiece
from raider_worker.protocol.conversation import Assistant
from raider_worker.protocol.model import Completion, EngineError, ModelRequest
from raider_worker.protocol.redaction import REDACTED
from raider_worker.protocol.relay import MAX_BODY_BYTES, ReplyPiece
from raider_worker.system.network.route import CONNECT_TIMEOUT, Route

_KEY_HEADERS = {"messages": "x-api-key", "gemini": "x-goog-api-key"}
_REPLY_HEADERS = re.compile(
    r"content-type|(x-)?request-id|retry-after(-ms)?|x-should-retry|(anthropic|x)-ratelimit-[\w-]+"
    r"|openai-model|x-codex-turn-state|x-reasoning-included"
)
# The program can answer these with another request: a shorter one, or one for another model.
_PROGRAMS_FAULTS = ("fatal", "too_long", "images", "thinking", "no_model")


class RelayClient:
    """Shared by the outside agents that call one endpoint with the same settings."""

    def __init__(self, call: ModelCall) -> None:
        self.endpoint = call.endpoint
        self._key, self._headers = call.key or "", call.headers
        self.translator = ErrorTranslator(call.endpoint, self._key, call.headers)
        secrets = sorted({self._key, *secret_values(call.headers)}, key=len, reverse=True)
        self._secrets = [secret.encode() for secret in secrets if len(secret) >= SHORTEST_SECRET]
        self._timeout: float = call.endpoint.options.get("stream_timeout", STREAM_TIMEOUT)
        try:
            self.route = Route(call.endpoint.url, call.network)
            self._http = self.route.async_client(
                httpx2.Limits(max_connections=None, max_keepalive_connections=16),
            )
        except (httpx2.InvalidURL, ValueError, OSError, ImportError) as error:
            raise self.translator.setup_error(error) from None

    def relay(self, request: RelayedRequest, send: SendPiece) -> "Relay":
        return Relay(self, request, send)

    @asynccontextmanager
    async def post(self, request: RelayedRequest) -> AsyncIterator[httpx2.Response]:
        """Follows no redirect, so the key goes nowhere else."""
        headers = httpx2.Headers(request.headers | {"content-type": "application/json"})
        if self._key and request.api in _KEY_HEADERS:
            headers[_KEY_HEADERS[request.api]] = self._key
        elif self._key:
            headers["authorization"] = f"Bearer {self._key}"
        headers.update(self._headers)
        # Without a stream, nothing comes until the answer is complete.
        timeout = httpx2.Timeout(self._timeout if request.is_streamed else None, connect=CONNECT_TIMEOUT)
        post = self._http.stream("POST", request.url, headers=headers, content=request.body, timeout=timeout)
        with self._translated_errors(), anyio.fail_after(self._timeout * PING_TIMEOUTS):
            async with post as response:
                yield response

    def redact(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, REDACTED.encode())
        return data

    async def aclose(self) -> None:
        await self._http.aclose()

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise self.translator.timeout_error("no end", self._timeout * PING_TIMEOUTS) from None
        except (httpx2.ReadTimeout, httpx2.WriteTimeout):
            raise self.translator.timeout_error("nothing", self._timeout) from None
        except httpx2.RequestError as error:
            raise self.translator.connection_error(error) from None


class Relay:
    """The adapter of one request. It keeps the end of the reply back, so that usage is recorded first."""

    def __init__(self, client: RelayClient, request: RelayedRequest, send: SendPiece) -> None:
        self.last: ReplyPiece | None = None  # None after a failure that the program can do nothing about
        self._client = client
        self._request = request
        self._send = send
        self._head = ReplyPiece()
        self._unsent = bytearray()
        self._has_begun = False

    async def stream(self, request: ModelRequest, listener: Listener) -> Completion:
        meter, self.last = Meter(self._client.endpoint, request, self._request), None
        sent_at = time.monotonic()
        try:
            await self._exchange(request, meter, listener)
        except anyio.get_cancelled_exc_class():
            meter.reader.is_abandoned = True
            if not self._request.is_streamed:  # the model has been writing, though nothing has come
                meter.reader.opened_at = sent_at
            raise
        except EngineError as error:
            error.has_output, error.is_final = meter.reader.written > 0, self._has_begun
            if self._has_begun and self.last is None:
                self.last = ReplyPiece(self._take_lines(), end="cut")
            raise
        finally:
            if (usage := meter.usage).tokens:
                listener.on_usage(usage)
        return Completion(Assistant(""), usage)

    async def aclose(self) -> None:
        """The connections are the client's."""

    async def pass_once(self) -> ReplyPiece:
        """For a request that is not billed, and whose failure says nothing about the model."""
        async with self._client.post(self._request) as response:
            return await self._whole(response)

    async def _exchange(self, request: ModelRequest, meter: Meter, listener: Listener) -> None:
        def is_urgent() -> bool:
            return meter.reader.stop is not None or listener.is_followed()

        translator = self._client.translator
        async with self._client.post(self._request) as response:
            if not response.is_success:
                reply = await self._whole(response)
                text = reply.body.decode(errors="replace")
                error = translator.api_error(request, parse_object(text) or text, response)
                if error.fault in _PROGRAMS_FAULTS and not translator.blames_settings(error):
                    self.last = reply
                raise error
            meter.reader.opened_at = time.monotonic()
            if response.headers.get("content-type", "").startswith("text/event-stream"):
                with paced(response, self._client.route, is_urgent):
                    last = await self._pass_events(response, meter)
            else:
                last = await self._whole(response)
                meter.read_whole(last.body)
        is_complete = meter.error is None and meter.reader.stop is not None
        if is_complete or self._has_begun:
            self.last = last
        if meter.error is not None:
            raise translator.api_error(request, meter.error, None)
        if not is_complete:
            raise translator.transient_error("ended its answer without a stop reason")

    async def _whole(self, response: httpx2.Response) -> ReplyPiece:
        self._open(response)
        async for chunk in response.aiter_bytes():
            self._keep(chunk)
        return self._rest()

    async def _pass_events(self, response: httpx2.Response, meter: Meter) -> ReplyPiece:
        """Passes whole lines on, so that no secret is split between two pieces."""
        self._open(response)
        metered = 0
        async for chunk in response.aiter_bytes():
            self._keep(chunk)
            if b"\n" not in chunk:
                continue
            start, metered = metered, self._unsent.rfind(b"\n") + 1
            meter.read_lines(bytes(self._unsent[start:metered]))
            if meter.reader.stop is None and meter.error is None:
                piece = replace(self._head, body=self._take_lines())
                self._head, self._has_begun, metered = ReplyPiece(), True, 0
                await self._send(piece)
        meter.read_lines(bytes(self._unsent[metered:]))
        return self._rest()

    def _open(self, response: httpx2.Response) -> None:
        self._unsent.clear()
        headers = {
            name: self._client.redact(value.encode()).decode()
            for name, value in response.headers.items()
            if _REPLY_HEADERS.fullmatch(name) and value.isascii()
        }
        self._head = ReplyPiece(status=response.status_code, headers=headers)

    def _keep(self, chunk: bytes) -> None:
        self._unsent += chunk
        if len(self._unsent) > MAX_BODY_BYTES:
            self._unsent.clear()
            raise self._client.translator.transient_error(f"sent over {MAX_BODY_BYTES >> 20} MiB at once")

    def _take_lines(self) -> bytes:
        lines = bytes(self._unsent[: self._unsent.rfind(b"\n") + 1])
        del self._unsent[: len(lines)]
        return self._client.redact(lines)

    def _rest(self) -> ReplyPiece:
        return replace(self._head, body=self._client.redact(bytes(self._unsent)), end="whole")
