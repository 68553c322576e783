"""Keeps each worker's last model request, so that the worker sends only what the next one adds.

It is a cache: a worker whose request is not here sends the whole of the next one.
"""

from collections import OrderedDict
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from hall.protocol.transcript import Transcript
from hall.server.worker import Worker
from raider_worker.protocol import messages as wire
from raider_worker.protocol.envelope import MAX_FRAME_BYTES, WireError
from raider_worker.protocol.model import ModelRequest

# Of JSON, for all workers together. Each request is held as messages and encoded, so memory is twice that.
MAX_KEPT_BYTES = 128 * 2**20


class _Kept(NamedTuple):
    number: int
    request: ModelRequest
    messages: Transcript
    head_size: int  # of the system prompt and the tools

    @property
    def size(self) -> int:
        return self.head_size + self.messages.size


class KeptRequests:
    def __init__(self, limit: int = MAX_KEPT_BYTES) -> None:
        self.size = 0
        self._limit = limit
        self._kept: OrderedDict[Worker, _Kept] = OrderedDict()  # the least recently used first

    def whole_request(self, worker: Worker, call: wire.CallModel | wire.ContinueModelCall) -> ModelRequest:
        request, last = call.request, self._kept.get(worker)
        if isinstance(call, wire.ContinueModelCall):
            if last is None or last.number != call.base:
                raise WireError("the Hall does not have the earlier request", wire.NOT_KEPT)
            messages, head_size = last.messages.continued(call.kept, request.messages), last.head_size
            if head_size + messages.size > MAX_FRAME_BYTES:  # sent whole, it gets the usual error
                raise WireError("the request is too large to keep", wire.NOT_KEPT)
            request = replace(request, system=last.request.system, tools=last.request.tools)
        elif call.number:
            messages = Transcript().continued(0, request.messages)
            head_size = len(msgspec.json.encode([request.system, request.tools]))
        else:
            return request
        request = replace(request, messages=messages)
        self._keep(worker, _Kept(call.number, request, messages, head_size))
        return request

    def _keep(self, worker: Worker, kept: _Kept) -> None:
        self._forget(worker)
        self._kept[worker] = kept
        self.size += kept.size
        worker.forget_request = partial(self._forget, worker)
        while self.size > self._limit:
            self._forget(next(iter(self._kept)))

    def _forget(self, worker: Worker) -> None:
        if kept := self._kept.pop(worker, None):
            self.size -= kept.size
