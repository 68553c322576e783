"""Runs a conversation's lead. Each turn is a separate run, but all share one worker and its shells."""

import time

import anyio
from msgspec.structs import replace

from raider_worker.plugins.pipeline import Pipeline
from raider_worker.protocol.messages import Stop, Turn
from raider_worker.protocol.outcome import Outcome
from raider_worker.runners.raider.run import Run
from raider_worker.runners.raider.tool_calls import ToolCallRunner
from raider_worker.runners.raider.toolset import Toolset
from raider_worker.sessions.journal import Journal
from raider_worker.sessions.records import MessageRecord

_CANCELLED = "[The user cancelled that turn. Do not take it up again unless you are asked to.]"


class ConversationRun(Run):
    _turn: Turn | None = None
    _cancel: Stop | None = None
    _end: Outcome | None = None

    def stop(self, outcome: Outcome) -> None:
        self._end = outcome
        super().stop(outcome)

    def handle_stop(self, stop: Stop) -> None:
        """A turn's cancellation can arrive before the turn starts here, or after it ends."""
        if stop.turn is None:
            self.stop(stop.outcome)
            return
        self._cancel = stop
        if self._turn and self._turn.number == stop.turn and self._end is None:
            super().stop(stop.outcome)

    async def _serve(self, journal: Journal) -> Outcome:
        outcome: Outcome | None = None
        async with self._processes():
            while self._end is None:
                self._turn = None
                with anyio.CancelScope() as self._scope:
                    self._turn = await self._link.next_turn(outcome)
                if self._turn is None or self._end is not None:
                    break
                outcome = await self._run_turn(self._turn, journal)
        return self._end or Outcome("completed", response=journal.history.answer)

    async def _run_turn(self, turn: Turn, journal: Journal) -> Outcome:
        began, plugins, length_before = time.monotonic(), Pipeline(), len(journal.history.messages)
        self._job = replace(self._job, role=turn.role, settings=turn.settings, fingerprints=turn.fingerprints)
        self._scope, self._stopped = anyio.CancelScope(), None
        if self._cancel:
            self.handle_stop(self._cancel)
        outcome = await self._attempt(journal, plugins)
        is_open = len(journal.history.messages) > length_before and journal.history.answer is None
        if outcome.status == "cancelled" and is_open:
            journal.write(MessageRecord(role="user", content=_CANCELLED))
        return await self._finish(journal, plugins, outcome, began)

    async def _answer(self, journal: Journal, toolset: Toolset, calls: ToolCallRunner) -> str:
        if not (self._turn and self._turn.compacts):
            return await super()._answer(journal, toolset, calls)
        model = self._build_model_caller(journal, toolset, calls.toolbox)
        has_made_room = await model.compact(urgently=True, manual=True)
        return "The conversation is compacted." if has_made_room else "There is nothing to compact."
