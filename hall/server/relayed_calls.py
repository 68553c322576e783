"""Makes an outside agent's model call through the gateway, and gives its worker the reply in pieces."""

from contextlib import suppress

import anyio
from msgspec.structs import replace

from hall.core.agent_states import Wait
from hall.gateway.gateway import Gateway
from hall.gateway.model_checks import UnknownPriceError
from hall.gateway.relayed_requests import RefusedRequestError, read_request
from hall.protocol.model_calls import AttemptUsage, Report
from hall.server.model_calls import AgentCallHost, model_call
from hall.server.worker import PendingReply, Worker
from raider_worker.protocol import messages as wire
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.model import EngineError, ModelRequest
from raider_worker.protocol.relay import Billed, HttpRequest, ReplyPiece, refusal
from raider_worker.protocol.stream import AgentWarning

READ_TIMEOUT = 300.0  # a program that stops reading would keep others waiting for what its call has reserved

_CUT = ReplyPiece(end="cut")


class RelayedCalls:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._open: dict[tuple[Worker, str], _OpenCall] = {}

    def handle(self, worker: Worker, pending: PendingReply, message: wire.RelayMessage) -> None:
        call = self._open.get(name := (worker, message.key))
        match message:
            case wire.RelayRequest() if call is None and worker.model_calls is not None:
                self._open[name] = call = _OpenCall()
                call.ask(pending)
                worker.call(self._serve, name, call, message.request)
            case wire.ReadRelayed() if call:
                call.ask(pending)
            case wire.DropRelayed() if call:
                call.scope.cancel()
            case _:
                pending.reply(_CUT)

    async def _serve(self, name: tuple[Worker, str], call: "_OpenCall", request: HttpRequest) -> None:
        try:
            with call.scope:
                try:
                    await call.send(await self._relay(name[0], call, request))
                except Exception as error:
                    pending = await call.next_read()
                    pending.fail(error, error.reason if isinstance(error, RunError) else "fatal")
        finally:
            del self._open[name]
            call.close()

    async def _relay(self, worker: Worker, open_call: "_OpenCall", http: HttpRequest) -> ReplyPiece:
        agent = worker.agent
        if agent.waits.has(Wait.TURN):  # nothing can be reserved for it
            return refusal(400, "this chat is idle, so no model is called until its next turn")
        try:
            relayed = read_request(agent.tree.settings.endpoints[agent.role.engine], http)
        except RefusedRequestError as error:
            return refusal(error.status, str(error))
        request = ModelRequest(model=relayed.model, system="", messages=[])
        # The body names its model and is not changed, so no fallback model can take it.
        call = replace(model_call(agent, worker.credentials, request), relayed=relayed, fallbacks=())
        host = _RelayHost(worker, request)
        try:
            last = await self._gateway.relay(call, host, open_call.send)
        except (EngineError, UnknownPriceError) as error:
            if not relayed.is_side_call:
                raise
            host.report(AgentWarning(f"a side call to {relayed.model} has failed: {error}"))
            last = refusal(400, str(error))
        worker.manager.flush()  # what was spent is stored before the answer is used
        return replace(last, billed=host.billed)


class _OpenCall:
    """Sends a piece only when the worker asks for one, so a slow program slows the provider's stream."""

    def __init__(self) -> None:
        self.scope = anyio.CancelScope()
        self._asks, self._reads = anyio.create_memory_object_stream[PendingReply](1)

    def ask(self, pending: PendingReply) -> None:
        self._asks.send_nowait(pending)

    async def send(self, piece: ReplyPiece) -> None:
        (await self.next_read()).reply(piece)

    async def next_read(self) -> PendingReply:
        self.scope.deadline = anyio.current_time() + READ_TIMEOUT
        pending = await self._reads.receive()
        self.scope.deadline = float("inf")
        return pending

    def close(self) -> None:
        with self._asks, self._reads, suppress(anyio.WouldBlock):
            self._reads.receive_nowait().reply(_CUT)


class _RelayHost(AgentCallHost):
    billed: Billed | None = None

    def report(self, report: Report) -> None:
        if isinstance(report, AttemptUsage):
            self.billed = Billed(report.model, report.usage, report.cost)
        super().report(report)

    def has_new_mail(self) -> bool:
        return False  # the request is the program's, so mail cannot be added to it
