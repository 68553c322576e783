"""Turns what an outside program reports into the journal's records and the stream's events."""

import json
import uuid

from raider_worker.protocol.conversation import ToolCall
from raider_worker.protocol.tool_calls import Call, Result
from raider_worker.runners.acp.calls import ProgramCall
from raider_worker.runners.acp.launch import Json
from raider_worker.runners.acp.profiles.base import Profile
from raider_worker.runners.raider.tool_calls import ToolCallRunner
from raider_worker.sessions.records import MessageRecord


class Transcript:
    def __init__(self, calls: ToolCallRunner, profile: Profile) -> None:
        self._calls = calls
        self._profile = profile
        self._known: dict[str, ProgramCall] = {}
        self._open: dict[str, tuple[str, ToolCall]] = {}
        self._text = ""

    def apply(self, update: Json) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self._text += text

    def end_turn(self) -> None:
        self._calls.journal.write(MessageRecord(role="assistant", content=self._text))
        self._text = ""

    def track(self, fields: Json) -> ProgramCall:
        """The program's call that `fields` describe, together with what was reported of it before."""
        call_id = str(fields.get("toolCallId"))
        call = self._known.setdefault(call_id, ProgramCall(call_id))
        call.update(fields)
        return call

    def begin(self, call: ProgramCall) -> Call:
        """Journals and shows a call of the program's own tool, unless that has been done."""
        if call.id not in self._open:
            name, arguments = self._profile.actions(call)[0]
            label, tool_call = self._open[call.id] = self.open_call(name, arguments, call.id)
            self._calls.record_call(label, tool_call.name, arguments)
        return Call(self._open[call.id][0], call.id)

    def refuse(self, call: ProgramCall, why: str) -> None:
        """Records `why` as the call's result, in place of what the program reports."""
        self.begin(call)
        self._calls.record_result(*self._open.pop(call.id), "failed", Result(why, is_error=True))

    def open_call(self, name: str, arguments: Json, call_id: str = "") -> tuple[str, ToolCall]:
        """Journals the model's text so far with one call. Returns what `ToolCallRunner.run_call` takes."""
        journal = self._calls.journal
        call = ToolCall(call_id or f"call_{uuid.uuid4().hex[:24]}", name, json.dumps(arguments))
        number, text, self._text = journal.history.calls + 1, self._text, ""
        journal.write(
            MessageRecord(
                role="assistant", content=text, calls=(call,), first_call=number, stop="tools", overlaps=True
            )
        )
        return f"c{number}", call
