"""The ACP connection to an outside program, and its one session."""

from typing import Any

from acp import PROTOCOL_VERSION, RequestError
from acp.connection import Connection

from raider_worker import __version__
from raider_worker.protocol.errors import RunError
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.launch import Json
from raider_worker.runners.acp.permissions import is_allowed
from raider_worker.runners.acp.process import Program

_MAX_ID = 1000  # characters


class Session:
    def __init__(self, context: Context, program: Program) -> None:
        self.id = ""  # empty until it is open, so what a loaded session replays is left out
        self.info: Json = {}
        self.opened: Json = {}
        self.is_new = True  # it has had no prompt, in this run or an earlier one
        self.preface = ""  # precedes the next prompt
        self.program = program
        self._context = context
        self._connection = Connection(self._handle, program)

    async def close(self) -> None:
        await self._connection.close()

    async def request(self, method: str, params: Json) -> Json:
        reply = await self._connection.send_request(method, params)
        return reply if isinstance(reply, dict) else {}

    async def cancel(self) -> None:
        await self._connection.send_notification("session/cancel", {"sessionId": self.id})

    async def initialize(self) -> None:
        client = {"name": "raider-hall", "version": __version__}
        self.info = await self.request(
            "initialize",
            {"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}, "clientInfo": client},
        )
        if (version := self.info.get("protocolVersion")) != PROTOCOL_VERSION:
            problem = f"speaks version {version!r:.20} of ACP, and the Hall speaks {PROTOCOL_VERSION}"
            raise RunError("runner", f"{self._context.title} {problem}")

    def offers(self, *path: str) -> bool:
        """Whether the program has a capability, such as `offers("sessionCapabilities", "resume")`."""
        found = self.info.get("agentCapabilities")
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        return found is True or isinstance(found, dict)

    async def open(self, method: str, params: Json) -> None:
        """`method` is `session/new`, or one that takes up the `sessionId` in `params`."""
        self.opened = await self.request(method, params)
        named = params.get("sessionId") or self.opened.get("sessionId")
        if not (isinstance(named, str) and 0 < len(named) <= _MAX_ID and named.isprintable()):
            raise RunError("runner", f"{self._context.title} opened a session without a valid id")
        self.id, self.is_new = named, method == "session/new"

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        """An update is handled without a pause, so updates keep their order and precede the turn's end."""
        is_ours = bool(self.id) and isinstance(params, dict) and params.get("sessionId") == self.id
        if is_notification:
            if method == "session/update" and is_ours and isinstance(params.get("update"), dict):
                self._context.transcript.apply(params["update"])
            return None
        if method != "session/request_permission":
            raise RequestError.method_not_found(str(method)[:100])
        if not (is_ours and isinstance(params.get("toolCall"), dict)):
            raise RequestError.invalid_params()
        call = self._context.transcript.track(params["toolCall"])
        kind = "allow_once" if await is_allowed(self._context, call) else "reject_once"
        for option in params.get("options") or ():
            if option.get("kind") == kind:
                return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
        return {"outcome": {"outcome": "cancelled"}}
