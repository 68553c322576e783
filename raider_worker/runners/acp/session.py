"""The ACP connection to an outside program, and its one session."""

import asyncio
from typing import Any

import anyio
from acp.connection import Connection
from acp.exceptions import RequestError
from acp.meta import PROTOCOL_VERSION

from raider_worker import __version__
from raider_worker.protocol.errors import RunError
from raider_worker.runners.acp import permissions
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.failures import quoted
from raider_worker.runners.acp.launch import Json
from raider_worker.runners.acp.process import Program
from raider_worker.runners.acp.usage import ReportedUsage

_MAX_ID = 1000  # characters
_CANCELLED = {"outcome": {"outcome": "cancelled"}}


class Session:
    def __init__(self, context: Context, program: Program) -> None:
        self.id = ""  # empty until it is open, so what a loaded session replays is left out
        self.info: Json = {}
        self.opened: Json = {}
        self.preface = ""  # precedes the next prompt
        self.has_left_mode = False
        self.usage = ReportedUsage()
        self.program = program
        self._in_turn = False
        self._questions: set[anyio.CancelScope] = set()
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
        self.id = named

    async def choose(self, category: str, wanted: str | None, what: str) -> None:
        """Sets the session's option of that category, or warns that it has no such value."""
        if not wanted:
            return
        options = _objects(self.opened.get("configOptions"))
        option = next((one for one in options if one.get("category") == category), {})
        groups = _objects(option.get("options"))
        values = [
            str(one.get("value")) for group in groups for one in _objects(group.get("options")) or [group]
        ]
        if wanted in values:
            change = {"sessionId": self.id, "configId": option.get("id"), "value": wanted}
            self.opened |= await self.request("session/set_config_option", change)
        else:
            offered = quoted(self._context, ", ".join(values))
            why = f"it offers only {offered}" if offered else "it offers no choice"
            self._context.warn(f"{self._context.title} uses its own {what} in place of {wanted}: {why}")

    async def keep_asking(self) -> None:
        if self.has_left_mode:
            self.has_left_mode, mode = False, self._context.profile.asking_mode
            self._context.warn(f"{self._context.title} left the mode in which it asks, and is put back")
            await self.request("session/set_mode", {"sessionId": self.id, "modeId": mode})

    def start_turn(self, prompt: list[Json]) -> asyncio.Future[Json]:
        """A task of its own, so that a stop can still wait for the reply."""
        self._in_turn = True
        return asyncio.ensure_future(self.request("session/prompt", {"sessionId": self.id, "prompt": prompt}))

    def end_turn(self) -> None:
        """Its open requests for permission are answered as cancelled, and so is any before the next turn."""
        self._in_turn = False
        for scope in self._questions:
            scope.cancel()

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        """An update is handled without a pause, so updates keep their order and precede the turn's end."""
        fields = params if isinstance(params, dict) else {}
        is_ours = bool(self.id) and fields.get("sessionId") == self.id
        if not is_notification and method != "session/request_permission":
            raise RequestError.method_not_found(str(method)[:100])
        if not is_notification and not (is_ours and isinstance(fields.get("toolCall"), dict)):
            raise RequestError.invalid_params()
        try:
            if not is_notification:
                return await self._ask(fields)
            if method == "session/update" and is_ours and isinstance(fields.get("update"), dict):
                self._on_update(fields["update"])
        except Exception as error:
            self._context.fail(error)
        return _CANCELLED

    async def _ask(self, params: Json) -> Json:
        context = self._context
        if not self._in_turn or context.failure.done():
            return _CANCELLED
        with anyio.CancelScope() as scope:
            self._questions.add(scope)
            try:
                call = context.transcript.track(params["toolCall"])
                return await permissions.answer(context, call, params.get("options"))
            finally:
                self._questions.remove(scope)
        return _CANCELLED

    def _on_update(self, update: Json) -> None:
        context = self._context
        match update:
            case {"sessionUpdate": "usage_update"}:
                self.usage.update(update)
            case {"sessionUpdate": "current_mode_update"}:
                self._on_mode(update.get("currentModeId"))
            case {"sessionUpdate": "config_option_update"}:
                for option in _objects(update.get("configOptions")):
                    if option.get("category") == "mode":
                        self._on_mode(option.get("currentValue"))
            case _ if self._in_turn and not context.failure.done():
                if context.transcript.begins_step(update):
                    context.hall.confirm_returned()
                context.transcript.apply(update)

    def _on_mode(self, mode: object) -> None:
        self.has_left_mode = self._context.profile.asking_mode not in (None, mode)
        self._context.transcript.changed.set()


def _objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
