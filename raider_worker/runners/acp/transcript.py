"""Turns what an outside program reports into the journal's records and the stream's events."""

import asyncio
import json
import uuid
from collections import deque
from dataclasses import dataclass

from raider_worker.protocol.conversation import StopReason, ToolCall
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.mail import wrap_up_notice
from raider_worker.protocol.messages import ReportText
from raider_worker.protocol.tool_calls import Call, Result
from raider_worker.runners.acp import reports
from raider_worker.runners.acp.calls import ProgramCall
from raider_worker.runners.acp.launch import Json
from raider_worker.runners.acp.profiles.base import Profile
from raider_worker.runners.acp.speech import Speech
from raider_worker.runners.raider.loop import last_steps_of, too_many_steps
from raider_worker.runners.raider.tool_calls import ToolCallRunner
from raider_worker.sessions.history import OUTCOME_UNKNOWN
from raider_worker.sessions.records import CallStatus, Handed, MessageRecord

MAX_OPEN_CALLS = 1000

_CALLS_PER_STEP = 50  # at most, or calls that never end would escape the limit on steps
_MAX_NOTES = 20
_MAX_QUOTED = 200  # characters of a refused call's arguments
_MODEL_OUTPUT = ("agent_message_chunk", "agent_thought_chunk", "tool_call")


@dataclass
class Finished:
    """A call of the program's own tools, for the hooks that run after one."""

    call: ProgramCall
    label: str
    ours: ToolCall
    result: Result


class Transcript:
    """ACP does not show model calls, so a step is a tool call with those that run beside it, or an answer."""

    def __init__(self, calls: ToolCallRunner, profile: Profile, max_steps: int) -> None:
        self.speech = Speech(calls.link, calls.job.fingerprints)
        self.finished: deque[Finished] = deque()
        self.notes: deque[str] = deque(maxlen=_MAX_NOTES)  # for the model, but not worth a turn of their own
        self.changed = asyncio.Event()  # there may be something to do between two steps
        self.sent = 0  # messages of the conversation; the journal says so once the program has reacted
        self.steered = 0  # likewise, but only when the turn has ended: the program may have queued them
        self.is_message_over = False  # more text begins another message
        self.has_refused = False  # the last call
        self.has_failed = False  # the turn
        self._calls = calls
        self._journal = calls.journal
        self._secrets = calls.job.fingerprints
        self._profile = profile
        self._max_steps = max_steps
        self._steps = 0
        self._step: set[str] = set()  # the labels of its calls
        self._known: dict[str, ProgramCall] = {}
        self._open: dict[str, tuple[str, ToolCall]] = {}  # those of them that are in the journal
        self._ended: deque[str] = deque(maxlen=MAX_OPEN_CALLS)
        self._message_id: object = None
        self._todos: list[Json] = []

    def apply(self, update: Json) -> None:
        """An update of another kind or shape is skipped, as ACP asks."""
        self.has_failed |= self._profile.reports_failure(update)
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": block}:
                self._say(reports.text_of(block), update.get("messageId"))
            case {"sessionUpdate": "agent_thought_chunk", "content": block}:
                self.speech.think(reports.text_of(block))
            case {"sessionUpdate": "tool_call_update", "toolCallId": str(call_id)} if call_id in self._ended:
                pass
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str()}:
                self._advance(self.track(update))
            case {"sessionUpdate": "plan", "entries": list(entries)}:
                self._plan(reports.todos_of(entries))
            case _:
                return
        self.confirm_sent()

    def begins_step(self, update: Json) -> bool:
        """Whether `update` is new output of the model, after all its earlier calls have ended."""
        return not self._known and update.get("sessionUpdate") in _MODEL_OUTPUT

    def confirm_sent(self) -> None:
        if self.sent > self._journal.history.handed:
            self._journal.write(Handed(count=self.sent))

    def track(self, fields: Json) -> ProgramCall:
        """The program's call that `fields` describe, together with what was reported of it before."""
        if (call_id := str(fields.get("toolCallId"))) not in self._known:
            if len(self._known) == MAX_OPEN_CALLS:
                raise RunError("runner", f"it has more than {MAX_OPEN_CALLS:,} tool calls open at once")
            if call_id in self._ended:  # some programs use an id again
                self._ended.remove(call_id)
            self._known[call_id] = ProgramCall(call_id)
        self._known[call_id].update(fields)
        return self._known[call_id]

    def begin(self, call: ProgramCall) -> Call:
        """Journals and shows a call of the program's own tool, unless that has been done."""
        if call.id not in self._open:
            name, given = self._profile.actions(call)[0]
            name, arguments = reports.tool_name(name), reports.clean_arguments(given, self._secrets)
            label, _ = self._open[call.id] = self.open_call(name, arguments)
            self._calls.record_call(label, name, arguments)
        label, ours = self._open[call.id]
        return Call(label, ours.id)

    def refuse(self, call: ProgramCall, why: str) -> None:
        """Records `why` as the call's result. A rejection in ACP has no reason, so a note must give it."""
        if call.id in self._known:
            self.begin(call)
            _, ours = self._open[call.id]
            self._end(call, "failed", Result(why, is_error=True))
            why = f"About your call {ours.name} {ours.arguments[:_MAX_QUOTED]}:\n{why}"
        self.notes.append(why)
        self.has_refused = True

    def open_call(self, name: str, arguments: Json, call_id: str = "") -> tuple[str, ToolCall]:
        """Journals the model's text so far with one call. Returns what `ToolCallRunner.run_call` takes."""
        is_step_open = 0 < len(self._step) < _CALLS_PER_STEP
        if not (is_step_open and self._step <= self._journal.history.open_calls.keys()):
            self.check_steps()
            self._count_step()
        self.confirm_sent()
        label, call = self._write_call(name, arguments, call_id, *self._take_speech())
        self._step.add(label)
        self.speech.needs_break = self.has_refused = False
        return label, call

    def check_steps(self) -> None:
        if self._steps >= self._max_steps:
            raise too_many_steps(self._max_steps)

    def end_turn(self, stop: StopReason) -> None:
        """With `end`, its last message is its answer."""
        for call in [*self._known.values()]:
            if call.id in self._open and stop == "end":
                self._end(call, "unknown", Result(OUTCOME_UNKNOWN))
        self._known, self._open = {}, {}
        if stop == "end" or self.speech.text:
            self._write_message(stop)
        self._count_step()

    def _count_step(self) -> None:
        self._steps, self._step = self._steps + 1, set()
        if (left := self._max_steps - self._steps) == last_steps_of(self._max_steps):
            self.notes.append(wrap_up_notice(f"{left} of your {self._max_steps:,} steps"))

    def _say(self, text: str, message_id: object) -> None:
        if not text:
            return
        if (self.is_message_over or message_id != self._message_id) and self.speech.text:
            self._write_message("pause")
        self.is_message_over, self._message_id = False, message_id
        self.speech.say(text)

    def _advance(self, call: ProgramCall) -> None:
        """A pending call is not shown yet, because its arguments may still be arriving."""
        has_ended = call.status in ("completed", "failed")
        if call.id not in self._open and self._profile.hall_tool(call) is not None:
            if has_ended:  # the server that ran it has journaled it
                self._ended.append(self._known.pop(call.id).id)
        elif has_ended or call.status == "in_progress":
            self.begin(call)
            if has_ended:
                result = reports.result_of(call, self._secrets)
                self.finished.append(Finished(call, *self._open[call.id], result))
                self._end(call, "failed" if result.is_error else "succeeded", result)

    def _end(self, call: ProgramCall, status: CallStatus, result: Result) -> None:
        self._ended.append(self._known.pop(call.id).id)
        self._calls.record_result(*self._open.pop(call.id), status, result)
        self.changed.set()

    def _plan(self, todos: list[Json]) -> None:
        """It leaves the text alone, which may be the answer."""
        if todos == self._todos:
            return
        self._todos, self.is_message_over = todos, True
        arguments = reports.clean_arguments({"todos": todos}, self._secrets)
        label, call = self._write_call("todo_write", arguments)
        done = sum(todo["status"] == "completed" for todo in todos)
        self.speech.show_all()
        self._calls.record_call(label, call.name, arguments)
        self._calls.record_result(label, call, "succeeded", Result(f"{done} of {len(todos)} done."))

    def _take_speech(self) -> tuple[str, str]:
        text, thinking = self.speech.take()
        if text.strip():
            self._calls.link.report(ReportText(text))
        return text, thinking

    def _write_message(self, stop: StopReason) -> None:
        text, thinking = self._take_speech()
        record = MessageRecord(role="assistant", content=text, thinking=thinking, stop=stop, overlaps=True)
        self._journal.write(record)

    def _write_call(
        self, name: str, arguments: Json, call_id: str = "", text: str = "", thinking: str = ""
    ) -> tuple[str, ToolCall]:
        call = ToolCall(call_id or f"acp_{uuid.uuid4().hex[:24]}", name, json.dumps(arguments))
        number = self._journal.history.calls + 1
        self._journal.write(
            MessageRecord(
                role="assistant",
                content=text,
                thinking=thinking,
                calls=(call,),
                first_call=number,
                stop="tools",
                overlaps=True,
            )
        )
        return f"c{number}", call
