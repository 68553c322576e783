"""Runs one attempt at a model call: streams its text, and records its usage however it ends."""

import asyncio

from msgspec.structs import replace

from hall.gateway.engines import prices
from hall.gateway.engines.adapter import Adapter
from hall.gateway.engines.pacing import on_tick, open_streams
from hall.protocol.model_calls import AttemptUsage, CallHost, ModelCall
from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.model import Completion, EngineError
from raider_worker.protocol.stream import TextDelta

# Each batch of text is an event in the store. It grows with the number of streams, unless followed.
TEXT_BATCH_SECONDS = 0.1
BATCH_SECONDS_PER_STREAM = 0.01
LONGEST_BATCH_SECONDS = 1.0


class _BatchingListener:
    def __init__(self, host: CallHost) -> None:
        self.usage: Usage | None = None
        self.pieces: list[str] = []
        self._report = host.report
        self.is_followed = host.is_followed
        self._shown = 0
        self._pause: asyncio.TimerHandle | None = None

    def on_text(self, text: str) -> None:
        self.pieces.append(text)
        if self._pause is None:
            self._flush_and_pause()

    def on_usage(self, usage: Usage) -> None:
        self.usage = usage

    def close(self) -> None:
        if self._pause is not None:
            self._pause.cancel()
        self._flush()

    def _flush_and_pause(self) -> None:
        self._pause = None
        if self._flush():
            crowd = 0 if self.is_followed() else open_streams()
            seconds = max(TEXT_BATCH_SECONDS, min(crowd * BATCH_SECONDS_PER_STREAM, LONGEST_BATCH_SECONDS))
            self._pause = asyncio.get_running_loop().call_at(on_tick(seconds), self._flush_and_pause)

    def _flush(self) -> bool:
        text, self._shown = "".join(self.pieces[self._shown :]), len(self.pieces)
        if text:
            self._report(TextDelta(text))
        return bool(text)


async def attempt(adapter: Adapter, call: ModelCall, host: CallHost) -> Completion:
    listener, model = _BatchingListener(host), call.request.model
    try:
        completion = await adapter.stream(call.request, listener)
        listener.usage = completion.usage
    except EngineError as error:
        error.is_billed = listener.usage is not None
        raise
    finally:
        listener.close()
        if listener.usage is not None:
            cost = prices.cost(call.endpoint, model, listener.usage)
            host.report(AttemptUsage(model, listener.usage, cost, "".join(listener.pieces)))
    window = completion.window or prices.working_window(call.endpoint, model)
    return replace(completion, cost=cost, window=window, model=model)
