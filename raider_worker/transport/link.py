"""How an agent reaches its model, inbox, user and other agents: each method sends one message."""

from operator import is_
from typing import Any, Protocol

from msgspec.structs import replace

from raider_worker.protocol import messages as wire
from raider_worker.protocol import stream
from raider_worker.protocol.approvals import Reply, Request
from raider_worker.protocol.conversation import Message
from raider_worker.protocol.envelope import Body, WireError
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.mcp import McpMethod
from raider_worker.protocol.model import Completion, EngineError, Fault, ModelRequest, ToolSpec
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.relay import HttpRequest, ReplyPiece
from raider_worker.protocol.settings import Raider
from raider_worker.protocol.tool_calls import Call, McpToolList, Result

# Errors that the worker can fix by changing the conversation.
_RECOVERABLE: dict[str, Fault] = {"too_long": "too_long", "images": "images", "thinking": "thinking"}


class Channel(Protocol):
    """Carries a worker's messages: over the Hall's socket, or in memory for a standalone worker."""

    def notify(self, body: wire.WorkerMessage) -> None: ...

    async def request(self, body: wire.WorkerMessage, kind: type[Body]) -> Body: ...


class Link:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._number = 0
        self._last: ModelRequest | None = None  # the request with that number, which the Hall may have kept

    async def complete(self, request: ModelRequest) -> Completion:
        try:
            if request.purpose != "chat":  # a side call must not displace the conversation
                return await self._channel.request(wire.CallModel(request), Completion)
            return await self._continue_conversation(request)
        except WireError as error:
            raise _model_error(error) from None

    async def _continue_conversation(self, request: ModelRequest) -> Completion:
        """Sends only what differs from the last request, if the Hall still has that."""
        last, base = self._last, self._number
        self._number = number = base + 1
        self._last = replace(request, messages=[*request.messages], tools=[*request.tools])
        if last and last.system == request.system and _are_identical(last.tools, request.tools):
            kept = _common_length(last.messages, request.messages)
            new = replace(request, system="", tools=[], messages=request.messages[kept:])
            try:
                return await self._channel.request(
                    wire.ContinueModelCall(new, number, base, kept), Completion
                )
            except WireError as error:
                if error.kind != wire.NOT_KEPT:
                    raise
        return await self._channel.request(wire.CallModel(request, number), Completion)

    async def relay(self, key: str, request: HttpRequest | None) -> ReplyPiece:
        """Starts an outside agent's model call, or without `request` reads on in its reply."""
        ask = wire.RelayRequest(key, request) if request else wire.ReadRelayed(key)
        try:
            return await self._channel.request(ask, ReplyPiece)
        except WireError as error:
            raise _model_error(error) from None

    def drop_relayed(self, key: str) -> None:
        self._channel.notify(wire.DropRelayed(key))

    async def fetch_mail(self, acknowledged: list[str], answer: str | None) -> list[Mail] | None:
        """Returns pending mail. With an `answer` it waits for some; None means that the run is over."""
        kind: Any = list[Mail] | None
        mail: list[Mail] | None = await self._channel.request(wire.FetchMail(acknowledged, answer), kind)
        return mail

    async def peek_mail(self, acknowledged: list[str]) -> list[Mail]:
        return await self._channel.request(wire.PeekMail(acknowledged), list[Mail])

    def report(self, report: wire.ReportText) -> None:
        self._channel.notify(report)

    async def next_turn(self, last: Outcome | None) -> wire.Turn | None:
        kind: Any = wire.Turn | None
        turn: wire.Turn | None = await self._channel.request(wire.AwaitTurn(last), kind)
        return turn

    def post(self, mail: Mail) -> None:
        self._channel.notify(wire.PostMail(mail))

    def emit(self, event: stream.StreamEvent) -> None:
        self._channel.notify(wire.EmitEvent(*stream.split(event)))

    async def invoke(self, call: Call, tool: wire.HallTool) -> Result:
        return await self._channel.request(wire.CallHallTool(call.key, call.id, tool), Result)

    async def raiders(self) -> dict[str, Raider]:
        return await self._channel.request(wire.ListRaiders(), dict[str, Raider])

    async def children(self) -> list[wire.Child]:
        return await self._channel.request(wire.ListChildren(), list[wire.Child])

    async def claims(self) -> list[str]:
        return await self._channel.request(wire.ListClaimedTasks(), list[str])

    async def update_worktree(self) -> str:
        return await self._channel.request(wire.UpdateWorktree(), str)

    async def consult(self, request: Request) -> Reply:
        return await self._channel.request(wire.AskUser(request), Reply)

    async def list_mcp_tools(self) -> McpToolList:
        return await self._channel.request(wire.ListMcpTools(), McpToolList)

    async def call_mcp_server(
        self, server: str, method: McpMethod, target: str, arguments: dict[str, Any]
    ) -> Result:
        return await self._channel.request(wire.CallMcpServer(server, method, target, arguments), Result)


def _are_identical(old: list[ToolSpec], new: list[ToolSpec]) -> bool:
    """Equal schemas may still differ in their bytes, by the order of their keys."""
    return len(old) == len(new) and all(map(is_, old, new))


def _common_length(old: list[Message], new: list[Message]) -> int:
    if old == new[: len(old)]:  # the usual case, and it only compares addresses
        return len(old)
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(new))


def _model_error(error: WireError) -> RunError | EngineError:
    if error.kind in ("budget", "outdated"):
        return RunError(error.kind, str(error))
    return EngineError(str(error), _RECOVERABLE.get(error.kind, "fatal"))
