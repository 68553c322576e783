"""Lets an agent that only waits for the Hall give up its process, and takes it up again in the next one.

The journal holds the conversation. What else must last is named in the `PARKED` of each part of the run, and
the Hall keeps that as bytes that only this agent's workers read. The new process makes the same requests
again, and the Hall joins them to the waits that are still open; see `hall.server.parking`.
"""

import asyncio
import os
import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Protocol

from raider_worker.plugins.pipeline import Pipeline
from raider_worker.protocol import messages as wire
from raider_worker.protocol.envelope import Body
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.runners import OWN_RUNNER
from raider_worker.runners.raider.loop import Progress, run_loop
from raider_worker.runners.raider.run import Run
from raider_worker.runners.raider.tool_calls import ToolCallRunner
from raider_worker.runners.raider.toolset import Toolset
from raider_worker.sessions.journal import Journal
from raider_worker.sessions.store import SessionStore
from raider_worker.system.processes.termination import has_descendants
from raider_worker.tools.toolbox import Toolbox
from raider_worker.transport.link import Channel, Link

_RETRY_SECONDS = 1  # at least, when it could not go


class Part(Protocol):
    PARKED: ClassVar[tuple[str, ...]]


def _state_of(part: Part) -> dict[str, object]:
    """A cached property that was never read stays unread."""
    return {name: value for name, value in vars(part).items() if name in part.PARKED}


def may_park(job: wire.Assignment) -> bool:
    """Nothing can save what a plugin, a workflow or an outside program holds. A chat has only one lead."""
    is_plain = job.role.runner == OWN_RUNNER and not (job.settings.plugins or job.is_conversation)
    return is_plain and job.park_after is not None and job.session is not None


class _WatchedChannel:
    """Calls `on_quiet` when requests are open, and none has begun or ended for a while."""

    def __init__(self, channel: Channel, seconds: float, on_quiet: Callable[[], None]) -> None:
        self.open: dict[int, wire.WorkerMessage] = {}
        self.notify = channel.notify
        self._channel, self._seconds, self._on_quiet = channel, seconds, on_quiet
        self._timer: asyncio.TimerHandle | None = None

    async def request(self, body: wire.WorkerMessage, kind: type[Body]) -> Body:
        self.open[id(body)] = body
        self._restart(self._seconds if _may_last(body) else None)
        try:
            return await self._channel.request(body, kind)
        finally:
            del self.open[id(body)]
            self._restart(self._seconds if self.open else None)

    def _restart(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self._fire)

    def _fire(self) -> None:
        self._restart(max(self._seconds, _RETRY_SECONDS))
        self._on_quiet()


def _may_last(request: wire.WorkerMessage) -> bool:
    if isinstance(request, wire.FetchMail):
        return request.answer is not None
    return isinstance(request, wire.CallHallTool | wire.AskUser)


class ParkingRun(Run):
    PARKED: ClassVar[tuple[str, ...]] = ("_began", "_length")

    def __init__(
        self, root: Path, job: wire.Assignment, channel: Channel, before_command: Callable[[], None]
    ) -> None:
        self._channel = channel
        self._watched = _WatchedChannel(channel, job.park_after or 0, self._on_quiet)
        super().__init__(root, job, Link(self._watched), before_command)
        self._kept = pickle.loads(job.parked_state) if job.parked_state else None  # until it is restored
        self._began = time.time()  # not monotonic: it may go on on another machine
        self._length = 0  # of the conversation, when it was parked
        self._calls: ToolCallRunner | None = None
        self._parts: list[Part] = []
        self._parking: asyncio.Task[None] | None = None

    async def _build_toolbox(self, journal: Journal, toolset: Toolset) -> Toolbox:
        self._restore(self, self._hooks, toolset.mcp)  # the tools and the hooks are built from these
        if self._kept and len(journal.history.messages) != self._length:
            raise RunError("session", "its journal was changed or removed while it waited")
        return await super()._build_toolbox(journal, toolset)

    async def _answer(self, journal: Journal, toolset: Toolset, calls: ToolCallRunner) -> str:
        model = self._build_model_caller(journal, toolset, calls.toolbox)
        inbox, progress = self._build_inbox(journal, toolset), Progress(self._max_steps)
        assert inbox.environment_notes is not None
        self._restore(progress, inbox, inbox.environment_notes, model, model.compactor, self._model_link)
        self._restore(calls, calls.toolbox, toolset.gate, self._shell)
        if self._shell.bubblewrap:
            self._restore(self._shell.bubblewrap)
        self._restore(*self._hooks.parts, register=False)  # a skill may yet bring the first hook
        progress.was_parked, self._kept, self._calls = bool(self._kept), None, calls
        return await run_loop(self._link, journal, inbox, model, calls, progress)

    async def _finish(self, journal: Journal, plugins: Pipeline, outcome: Outcome, began: float) -> Outcome:
        self._calls = None
        if self._job.parked_state:
            began = time.monotonic() - max(time.time() - self._began, 0)
        return await super()._finish(journal, plugins, outcome, began)

    def _record_start(self, journal: Journal, tools: list[str]) -> None:
        if not self._kept:
            super()._record_start(journal, tools)

    def _warn(self, message: str) -> None:
        if not self._kept:  # its first process has given the warnings of the set-up
            super()._warn(message)

    def _restore(self, *parts: Part, register: bool = True) -> None:
        self._parts += parts * register
        if self._kept is None:
            return
        for part in parts:
            for name, value in self._kept[type(part).__name__].items():
                if isinstance(value, dict):  # in place, since other parts may share it
                    getattr(part, name).update(value)
                else:
                    setattr(part, name, value)

    def _on_quiet(self) -> None:
        if self._parking is None or self._parking.done():
            self._parking = asyncio.create_task(self._park())

    async def _park(self) -> None:
        """The Hall agrees only if it has answered none of the requests, so nothing has happened since."""
        waits = [*self._watched.open.values()]
        if not (self._calls and self._only_waits(self._calls, waits) and self._has_nothing_to_lose()):
            return
        self._length = len(self._calls.journal.history.messages)
        parts: list[Part] = [*self._parts, *self._hooks.parts]
        state = {type(part).__name__: _state_of(part) for part in parts}
        if await self._channel.request(wire.Park(len(waits), pickle.dumps(state)), bool):
            if self._shell.temp:
                self._shell.temp.close()
            os._exit(0)  # as in a crash: any orderly end would be seen

    def _only_waits(self, calls: ToolCallRunner, waits: list[wire.WorkerMessage]) -> bool:
        if self._stopped or not (waits and all(map(_may_last, waits))):
            return False
        if calls.journal.history.open_calls:
            return calls.only_waits_for(waits)
        return all(isinstance(wait, wire.FetchMail) for wait in waits)

    def _has_nothing_to_lose(self) -> bool:
        has_journal = SessionStore(self._root).path(self._job.session or "").exists()
        return has_journal and not (self._shell.has_state or self._hooks.is_busy or has_descendants())
