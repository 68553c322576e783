"""Runs the calls that an outside program makes to our tools.

A call outlives the request that made it, because a program that stops waiting has not stopped the subagent.
The same call made again gets that call's result, and a result that nobody has fetched becomes mail.
The journal says which results the program has, so that a resumed run can tell it the others.
"""

import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import anyio

from raider_worker.protocol.conversation import Assistant, ToolCall, ToolResult
from raider_worker.protocol.mail import Mail, notification
from raider_worker.protocol.markup import element
from raider_worker.protocol.tool_calls import Call, Result
from raider_worker.protocol.tool_names import WRITE_TOOLS
from raider_worker.runners.raider.tool_calls import ToolCallRunner
from raider_worker.sessions.history import HALL_CALL_PREFIX, OUTCOME_UNKNOWN
from raider_worker.sessions.records import MessageRecord, ResultsHanded
from raider_worker.system.concurrency import background
from raider_worker.tools.base import Tool
from raider_worker.tools.toolbox import Toolbox

# Every program has its own versions of these, which its model knows better.
_PROGRAMS_OWN = (
    *("read_file", *WRITE_TOOLS, "list_files", "glob", "grep"),
    *("bash", "bash_output", "kill_shell", "web_fetch", "web_search", "todo_write"),
)
_NEVER_TWICE = ("agent", "hall_spawn", "send_message", "task_create", "telegram_reply")
_RECOVERED = "These calls of yours have ended meanwhile, with these results. Do not make them again."
_COMES_AS_MAIL = "Your turn has ended. The call goes on, and a notification will bring its result."


def hall_toolbox(tools: Iterable[Tool], lacking: tuple[str, ...]) -> Toolbox:
    """Those of an agent's tools that the Hall serves. None is held back: a program lists them only once."""
    own = set(_PROGRAMS_OWN).difference(lacking)
    return Toolbox(replace(tool, held_back=False) for tool in tools if tool.name not in own)


@dataclass(eq=False)
class _Call:
    made: ToolCall
    result: Result | None = None
    is_awaited: bool = False
    changed: anyio.Event = field(default_factory=anyio.Event)  # it has ended, or its request is released


class HallCalls(anyio.AsyncContextManagerMixin):
    """Leaving the block cancels the open calls. A RunError in one of them is raised from the block."""

    def __init__(
        self,
        calls: ToolCallRunner,
        begin: Callable[[str, dict[str, Any], str], tuple[str, ToolCall]],
        settle: Callable[[], Awaitable[None]],
        lacking: tuple[str, ...] = (),
    ) -> None:
        """`begin` journals a call and labels it. `settle` runs whenever the last open call has ended."""
        self.toolbox = hall_toolbox(calls.toolbox.tools, lacking)
        self._runner = calls
        self._begin = begin
        self._settle = settle
        self._open = 0
        self._turnstile = anyio.Condition()  # no call begins while it is held
        self._undelivered: list[_Call] = []
        self._recovered: list[_Call] = []
        self._returned: list[_Call] = []  # to a program that may die before it has stored them
        self._is_serving = False

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        async with background() as self._tasks:
            self._is_serving = True
            try:
                yield self
            finally:
                self._is_serving = False
                self._release_requests()

    async def call(self, name: str, arguments: dict[str, Any]) -> Result:
        """Cancelling this only stops the wait."""
        if not self._is_serving:
            return Result("The Hall's tools work only during a turn.", is_error=True)
        if self.toolbox.find(name) is None:
            return await self.toolbox.run(name, arguments, Call("", ""))  # which names the tools that exist
        if (call := self._rejoin(name, arguments)) is None:
            call = _Call(ToolCall(HALL_CALL_PREFIX + uuid.uuid4().hex[:24], name, json.dumps(arguments)))
            self._undelivered.append(call)
            self._tasks.start_soon(self._run, call, arguments)
        call.is_awaited = True
        try:
            if call.result is None:
                await call.changed.wait()
        finally:
            call.is_awaited = False
        if call.result is None:
            return Result(_COMES_AS_MAIL, is_error=True)
        self._undelivered = [other for other in self._undelivered if other is not call]
        self._returned.append(call)
        return call.result

    def confirm_returned(self) -> None:
        """For when the program's model has gone on, and so has read the results so far."""
        self._record_handed(call.made.id for call in self._returned)
        self._returned.clear()

    @asynccontextmanager
    async def quiet(self) -> AsyncIterator[None]:
        """Waits until no call is open, and lets none begin. A fetch of mail would abandon an open call."""
        async with self._turnstile:
            while self._open:
                await self._turnstile.wait()
            yield

    async def recover(self) -> None:
        """Finishes the calls that a crash left open. The results that the program lacks become a message."""
        journal, history = self._runner.journal, self._runner.journal.history
        is_ours = history.caller == self._runner.job.agent_id
        for label, call in [*history.open_calls.items()]:
            if not call.id.startswith(HALL_CALL_PREFIX):
                self._runner.record_result(label, call, "unknown", Result(OUTCOME_UNKNOWN))
        await self._runner.recover()
        made = {call.id: call for one in history.messages if isinstance(one, Assistant) for call in one.calls}
        notes = []
        for one in history.messages:
            if isinstance(one, ToolResult) and one.id in history.unhanded_results:
                call = made[one.id]
                notes.append(element("tool-result", one.content, tool=call.name, arguments=call.arguments))
                if call.name in _NEVER_TWICE and is_ours and not one.is_error:
                    self._recovered.append(_Call(call, Result(one.content)))
        if notes and history.answer is None:
            journal.write(MessageRecord(role="user", content="\n".join([_RECOVERED, *notes]), overlaps=True))
        self._record_handed(history.unhanded_results)

    async def end_turn(self) -> None:
        """Waits for the calls that the program has left behind, and mails it their results."""
        self.confirm_returned()
        self._recovered.clear()
        self._release_requests()
        while waiting := [call for call in self._undelivered if call.result is None]:
            await waiting[0].changed.wait()
        left, self._undelivered, has_posted = self._undelivered, [], False
        for call in left:
            assert call.result is not None
            status = "failed" if call.result.is_error else "completed"
            summary = f"Your call of {call.made.name} has ended, after you had stopped waiting for it"
            text = notification(call.made.name, call.made.id, status, summary, call.result.content, usage="")
            if call.result.answer is None:  # mail would undo an accepted answer
                self._runner.link.post(Mail(uuid.uuid4().hex, "notification", text))
                has_posted = True
        if has_posted:
            async with self.quiet():
                await self._settle()  # the Hall's reply shows that it has the mail
        self._record_handed(call.made.id for call in left)

    def _record_handed(self, ids: Iterable[str]) -> None:
        if handed := tuple(sorted(ids)):
            self._runner.journal.write(ResultsHanded(ids=handed))

    def _release_requests(self) -> None:
        for call in self._undelivered:
            released, call.changed = call.changed, anyio.Event()
            released.set()

    def _rejoin(self, name: str, arguments: dict[str, Any]) -> _Call | None:
        wanted = _purpose(name, arguments)
        for call in [*self._recovered, *self._undelivered]:
            if not call.is_awaited and _purpose(call.made.name, json.loads(call.made.arguments)) == wanted:
                self._recovered = [other for other in self._recovered if other is not call]
                return call
        return None

    async def _run(self, call: _Call, arguments: dict[str, Any]) -> None:
        async with self._turnstile:
            self._open += 1
            label, _ = self._begin(call.made.name, arguments, call.made.id)
        result = await self._runner.run_call(label, call.made)
        async with self._turnstile:
            self._runner.journal.history.structured.check_rejections()
            if (
                self._open == 1 and result.answer is None
            ):  # a fetch may bring a notice, which undoes an answer
                await self._settle()
            self._open -= 1
            self._turnstile.notify_all()
        call.result = result
        call.changed.set()


def _purpose(name: str, arguments: dict[str, Any]) -> object:
    """A model that retries a subagent often rewords its description, or moves it to the background."""
    if name == "agent":
        return name, arguments.get("subagent_type"), arguments.get("name"), arguments.get("prompt")
    return name, arguments
