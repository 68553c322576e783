"""Sends one request through an SDK in any dialect, reads its events and translates its errors."""

import re
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from json import JSONDecodeError
from typing import Any, TypeVar

import anyio
import httpx2
import msgspec
from anyio import CancelScope

from hall.gateway.engines import ollama
from hall.gateway.engines.adapter import Listener
from hall.gateway.engines.clients import ClientPool
from hall.gateway.engines.deltas import DeltaFilter
from hall.gateway.engines.dialects.base import ApiCall, Json, StreamError
from hall.gateway.engines.dialects.chat import Chat
from hall.gateway.engines.dialects.messages import Messages
from hall.gateway.engines.dialects.responses import Responses
from hall.gateway.engines.errors import ErrorTranslator
from hall.gateway.engines.pacing import paced
from raider_worker.protocol.conversation import Usage, well_formed
from raider_worker.protocol.model import BYTES_PER_TOKEN, Completion, Endpoint, EngineError, ModelRequest
from raider_worker.system.network.route import CONNECT_TIMEOUT

STREAM_TIMEOUT = 300.0
# While a model thinks unseen, only pings come. They may last this many timeouts: a proxy can ping for ever.
PING_TIMEOUTS = 20
TOKENS_PER_SECOND = 50  # assumed output rate, hidden thinking included, of an interrupted stream
COSTLY_TOKENS = 4000  # an attempt that loses this much output counts as costly

DIALECTS: dict[str, type[ApiCall]] = {"messages": Messages, "responses": Responses, "chat": Chat}
_OUTPUT_LIMIT = re.compile(r"(?:max_tokens: \d+ >|tokens you requested exceeds the model limit of) (\d+)")
_HUNG_UP = (httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError)

T = TypeVar("T")


class StreamingAdapter:
    def __init__(
        self, endpoint: Endpoint, new_pool: Callable[[], ClientPool], translator: ErrorTranslator
    ) -> None:
        self._endpoint = endpoint
        self._timeout: float = endpoint.options.get("stream_timeout", STREAM_TIMEOUT)
        self._translator = translator
        self._has_connected = False
        self._output_limits: dict[str, int] = {}  # by model, where the server has named a lower one than ours
        try:
            self._pool = new_pool()
        except (httpx2.InvalidURL, ValueError, OSError, ImportError) as error:
            raise self._translator.setup_error(error) from None

    async def stream(self, request: ModelRequest, listener: Listener) -> Completion:
        try:
            return await self._attempt(request, listener)
        except EngineError as error:
            limit = _OUTPUT_LIMIT.search(str(error))
            if not limit or "response_size" in self._endpoint.options:
                raise
        self._output_limits[request.model] = int(limit[1])
        return await self._attempt(request, listener)

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _attempt(self, request: ModelRequest, listener: Listener) -> Completion:
        call = DIALECTS[self._endpoint.api](self._endpoint, request)
        call.output_limit = self._output_limits.get(request.model, call.output_limit)
        body = msgspec.json.encode(call.body())
        input_tokens = request.estimated_tokens(len(body))
        try:
            await self._receive(call, body, listener)
            message = self._decode(call.answer)
        except EngineError as error:
            error.is_costly |= billed_usage(call, input_tokens).output_tokens >= COSTLY_TOKENS
            error.has_output = call.written > 0
            raise
        except anyio.get_cancelled_exc_class():
            call.is_abandoned = True
            raise
        finally:
            if (usage := billed_usage(call, input_tokens)).tokens:
                listener.on_usage(usage)
        window = await self._check_context(call, body)
        return Completion(message, usage, window, self._translator.quote(call.stop_details))

    async def _check_context(self, call: ApiCall, body: bytes) -> int:
        """Ollama's context size if it is large enough for compaction. Raises if the request was truncated."""
        if not (ollama.is_ollama(self._endpoint) or call.fingerprint == ollama.FINGERPRINT):
            return 0
        request = call.request
        async with self._pool.client() as client:
            context = await ollama.loaded_context(client, self._pool.sdk, self._endpoint, request.model)
        ollama.check_prompt(request, request.estimated_tokens(len(body)), call.usage.input_tokens, context)
        return context if context >= ollama.USABLE_CONTEXT else 0

    async def _receive(self, call: ApiCall, body: bytes, listener: Listener) -> None:
        sdk, translator, request = self._pool.sdk, self._translator, call.request
        try:
            await self._read_stream(call, body, listener)
        except TimeoutError:
            raise translator.timeout_error("only keep-alive pings", self._timeout * PING_TIMEOUTS) from None
        except sdk.APIConnectionError as error:
            if isinstance(error.__cause__, httpx2.ReadTimeout | httpx2.WriteTimeout):
                raise translator.timeout_error("nothing", self._timeout) from None
            raise translator.connection_error(error.__cause__ or error) from None
        except sdk.APIError as error:
            raise translator.api_error(request, error.body, getattr(error, "response", None)) from None
        except StreamError as error:
            raise translator.api_error(request, error.body, None) from None
        except (JSONDecodeError, UnicodeDecodeError):
            raise translator.transient_error("sent an event that is not JSON") from None
        except self._pool.broken_stream:
            raise translator.transient_error("sent a damaged event") from None
        if call.stop is None:
            raise translator.transient_error("ended its answer without a stop reason")

    async def _read_stream(self, call: ApiCall, body: bytes, listener: Listener) -> None:
        def is_urgent() -> bool:
            return call.stop is not None or listener.is_followed()

        async with self._pool.client() as client:
            with anyio.fail_after(self._timeout * PING_TIMEOUTS) as timeout:
                async with await self._open(client, call.path, body) as events:
                    self._check_content_type(events.response)
                    call.opened_at = time.monotonic()
                    response, relay = events.response, partial(self._relay, call, listener)
                    async with aclosing(self._for_sdk(response, call, relay, timeout)) as rest:
                        with _read_as(response, rest), paced(response, self._pool.route, is_urgent):
                            async for event in events:
                                relay(event)

    async def _for_sdk(
        self, response: httpx2.Response, call: ApiCall, relay: Callable[[Json], None], timeout: CancelScope
    ) -> AsyncGenerator[bytes]:
        """The response's body without the deltas, which go straight to `relay`."""
        deltas = DeltaFilter(self._endpoint.api, relay)
        async with aclosing(httpx2.Response.aiter_bytes(response)) as chunks:
            async for chunk in chunks:
                written = call.written
                for piece in [chunk] if self._pool.stream_type else deltas.feed(chunk):
                    yield piece
                if call.written > written:  # an empty event may be a ping too
                    timeout.deadline = anyio.current_time() + self._timeout * PING_TIMEOUTS

    async def _open(self, client: Any, path: str, body: bytes) -> Any:
        sdk = self._pool.sdk
        # Plain dicts cost a fraction of the SDK's models, and its error handling stays.
        post = partial(
            client.post,
            path,
            **self._pool.payload(body),
            cast_to=object,
            stream=True,
            stream_cls=sdk.AsyncStream[object],
            # It limits each read from the socket, so it sees the pings that the SDK hides.
            options={"timeout": httpx2.Timeout(self._timeout, connect=CONNECT_TIMEOUT)},
        )
        try:
            events = await post()
        except sdk.APIConnectionError as error:
            # A server may close a kept connection just as it is used again; llama.cpp does after every
            # stream. The request was not read then, so it is sent anew within the same attempt.
            if not (self._has_connected and isinstance(error.__cause__, _HUNG_UP)):
                raise
            events = await post()
        self._has_connected = True
        return events

    def _check_content_type(self, response: httpx2.Response) -> None:
        kind = response.headers.get("content-type", "")
        url, fix = self._endpoint.url, self._translator.url_fix
        if kind.startswith("application/json"):
            raise EngineError(f"{url} answered with plain JSON: it does not stream. {fix}")
        if kind.startswith("text/html"):
            raise EngineError(f"{url} answered with a web page. {fix}")
        if kind.startswith("text/event-stream") and (expected := self._pool.stream_type):
            raise EngineError(f"{url} answered with {kind}. A gateway must pass {expected} on unchanged.")

    def _relay(self, call: ApiCall, listener: Listener, event: Json) -> None:
        known = call.usage
        if text := self._decode(call.read, event):
            listener.on_text(well_formed(text))
        if call.usage != known:
            listener.on_usage(call.usage)

    def _decode(self, decode: Callable[..., T], *events: dict[str, Any]) -> T:
        try:
            return decode(*events)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise self._translator.transient_error(f"sent an event that cannot be read ({error!r})") from None


@contextmanager
def _read_as(response: Any, body: AsyncGenerator[bytes]) -> Iterator[None]:
    response.aiter_bytes = lambda: body
    try:
        yield
    finally:
        del response.aiter_bytes  # a cycle would keep the request in memory until the next collection


def billed_usage(call: ApiCall, estimated_input: int) -> Usage:
    """What the provider has reported, with estimates for the rest."""
    usage = call.usage
    output = usage.output_tokens
    if not output or call.stop is None:
        output = max(output, -(-call.written // BYTES_PER_TOKEN))
    if call.stop is None and call.opened_at:
        by_time = int((time.monotonic() - call.opened_at) * TOKENS_PER_SECOND)
        output = max(output, min(by_time, call.output_limit or by_time))
    if not (call.written or call.stop or usage.tokens or output > 10 or call.is_abandoned):
        return Usage()  # a stream that fails as soon as it opens has cost nothing
    input_tokens = usage.input_tokens or estimated_input
    return msgspec.structs.replace(usage, input_tokens=input_tokens, output_tokens=output)
