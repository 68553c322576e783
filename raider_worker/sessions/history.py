"""Builds the conversation from a journal's records.

A live run and a replay apply the same records, so they cannot differ. The result is valid even if lines are
missing: a user message comes first, every call has exactly one result, and a provider's signed extras are
kept only after the conversation that they were signed for.
"""

import re
from zlib import crc32

from msgspec.structs import replace

from raider_worker.protocol.conversation import (
    Assistant,
    Image,
    Message,
    ToolCall,
    ToolResult,
    User,
    without_extras,
)
from raider_worker.protocol.mail import notified_ids
from raider_worker.protocol.tool_calls import AGENT_ID, IN_BACKGROUND, SHELL_PREFIX
from raider_worker.sessions import records
from raider_worker.sessions.repeats import Repeats
from raider_worker.sessions.structured_answers import StructuredAnswers

OUTCOME_UNKNOWN = (
    "Interrupted, outcome unknown: this call may have run in full, in part or not at all, "
    "and it was not repeated. Check its effects before you continue."
)
IMAGES_DROPPED = (
    "[This result's images were removed, because the provider refused the request that held them. "
    "You may be a model that cannot see images.]"
)
HALL_CALL_PREFIX = "hall_"  # of an outside program's calls to our tools, whose names its own may share
_START_LOST = "(The start of this conversation is lost.)"
_SHELL = rf"{SHELL_PREFIX}\d+"
_STARTED_AGENT = re.compile(rf"{AGENT_ID}(\w+)")
_STARTED_SHELL = re.compile(rf"{IN_BACKGROUND}({_SHELL})\.")


class History:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.kinds: dict[int, records.Kind] = {}  # of user messages, by index
        self.mail: set[str] = set()
        self.handed = 0  # the number of messages that the model has been given
        self.program_session: records.ProgramSession | None = None  # which has the handed messages
        self.is_program_done = False  # the run that last used it has completed
        self.unhanded_results: set[str] = set()  # ids of its calls to our tools, which it may lack
        self.runs = 0
        self.calls = 0
        self.open_calls: dict[str, ToolCall] = {}  # by label: the last step's calls without a result
        self.unanswered: set[str] = set()  # the labels of calls whose approval was never answered
        self.caller = ""  # the id of the agent that made them: missions share a session
        self.spawns: dict[str, str] = {}  # a background subagent's id: the arguments that started it
        self.lost_shells: dict[str, str] = {}  # an interrupted run's shells, each with its call's id
        self.files: dict[str, records.SeenVersion] = {}  # by path: what the agent has read or written
        self.tokens = 0  # the provider's count of the first `counted` messages
        self.counted = 0
        self.tokens_after_compaction = 0
        self.window = 0
        self.repeats = Repeats()
        self.structured = StructuredAnswers()
        self._agent_id = ""
        self._opened_session: records.ProgramSession | None = None
        self._shells: dict[str, str] = {}
        self._last_answer = ""
        self._is_just_compacted = False
        self._result_indexes: dict[str, int] = {}
        self._checksum = self._summed = 0

    def apply(self, record: records.Record) -> None:
        self.repeats.apply(record)
        self.structured.apply(record)
        self._follow_program_session(record)
        match record:
            case records.RunStarted():
                self.runs += 1
                self._agent_id = record.agent_id
                self.lost_shells, self._shells = self.lost_shells | self._shells, {}
            case records.RunFinished(status="completed"):
                self.lost_shells, self._shells = {}, {}
            case records.MessageRecord(role="user"):
                self._add_input(record)
            case records.MessageRecord():
                self._add_assistant(record)
            case records.Handed():
                self.handed = min(record.count, len(self.messages))
            case records.ResultsHanded():
                self.unhanded_results.difference_update(record.ids)
            case records.ToolAsked():
                self.unanswered.add(record.call)
            case records.ToolAnswered():
                self.unanswered.discard(record.call)
            case records.ToolReturned() if call := self.open_calls.pop(record.call, None):
                self._add_result(call, record)
            case records.Compacted():
                self.messages[:] = record.messages
                self.handed = len(self.messages)
                self.files.update(record.files)
                self.kinds = {index: kind for index, kind in enumerate(record.kinds) if kind}
                self.open_calls.clear()
                self.tokens = self.counted = self._checksum = self._summed = 0
                self._is_just_compacted = bool(record.summary)  # a fork's first record has no summary
            case records.ImagesDropped():
                self._drop_images()
            case records.ThinkingDropped():
                self.messages[:] = map(without_extras, self.messages)

    @property
    def answer(self) -> str | None:
        """The model's final answer, or None if it was cut short or a message has arrived since."""
        if self.structured.accepted and not self.open_calls:
            return self.structured.accepted
        last = self.messages[-1] if self.messages else None
        if not isinstance(last, Assistant) or last.stop not in ("end", "tools"):
            return None
        return self._last_answer  # a model that a notification has woken often has nothing to add

    def inputs(self, start: int = 0, end: int | None = None) -> dict[int, User]:
        """By index, the messages for an outside program. It gets a skill's text in a tool's result."""
        chosen = enumerate(self.messages[start:end], start)
        return {at: one for at, one in chosen if isinstance(one, User) and self.kinds.get(at) != "skill"}

    def checksum(self) -> int:
        """Checksums all messages. Call it only before a step, when none of them can change any more."""
        for message in self.messages[self._summed :]:
            self._checksum = crc32(message.content.encode() + b"\0", self._checksum)
        self._summed = len(self.messages)
        return self._checksum

    def _follow_program_session(self, record: records.Record) -> None:
        """A session counts once it has taken a prompt, and until the conversation goes on without it."""
        match record:
            case records.ProgramSession(id="") | records.Compacted():
                self.program_session = self._opened_session = None
            case records.ProgramSession():
                self._opened_session, self.is_program_done = record, False
            case records.RunFinished():
                self.is_program_done = record.status == "completed"
            case records.Handed() | records.MessageRecord(role="assistant", overlaps=True):
                self.program_session, self.is_program_done = self._opened_session, False
            case records.MessageRecord(role="assistant"):
                self.program_session = self._opened_session = None

    def _add_input(self, record: records.MessageRecord) -> None:
        if not record.overlaps:
            self.open_calls.clear()
        self.mail.update(record.mail)
        self._add_user(record.content, record.kind, record.images)
        if record.kind in ("task", "user"):
            self._last_answer = ""
        elif record.notification:
            for shell in notified_ids(record.content):
                self._shells.pop(shell, None)
                self.lost_shells.pop(shell, None)

    def _add_user(self, text: str, kind: records.Kind | None, images: tuple[Image, ...] = ()) -> None:
        if kind:
            self.kinds[len(self.messages)] = kind
        self.messages.append(User(text, images))

    def _add_result(self, call: ToolCall, record: records.ToolReturned) -> None:
        result = ToolResult(call.id, record.content, record.status != "succeeded", record.images)
        self.messages[self._result_indexes[record.call]] = result
        self.files.update(record.files)
        if call.id.startswith(HALL_CALL_PREFIX) and record.status != "cancelled":
            self.unhanded_results.add(call.id)
        for text in record.messages:
            self._add_user(text, "skill")
        if record.name == "agent" and (started := _STARTED_AGENT.match(record.content)):
            self.spawns[started[1]] = call.arguments
        elif record.name == "bash" and (started := _STARTED_SHELL.search(record.content)):
            self._shells[started[1]] = call.id
        elif record.name == "kill_shell":
            for shell in re.findall(_SHELL, call.arguments):
                self._shells.pop(shell, None)

    def _drop_images(self) -> None:
        is_changed = False
        for index, message in enumerate(self.messages):
            if not isinstance(message, Assistant) and message.images:
                note = (
                    IMAGES_DROPPED.replace("result", "message")
                    if isinstance(message, User)
                    else IMAGES_DROPPED
                )
                content, is_changed = f"{message.content}\n{note}", True
                self.messages[index] = replace(message, content=content, images=())
            elif is_changed:
                self.messages[index] = without_extras(message)
        self._checksum = self._summed = 0

    def _add_assistant(self, record: records.MessageRecord) -> None:
        if not self.messages:
            self.messages.append(User(_START_LOST))
        native = record.native if record.native and record.follows == self.checksum() else None
        self.messages.append(Assistant(record.content, record.calls, record.stop, native))
        if not record.calls and record.stop in ("end", "tools") and record.content.strip():
            self._last_answer = record.content
        self.tokens, self.counted, self.window = record.tokens, len(self.messages), record.window
        if self._is_just_compacted:
            self.tokens_after_compaction, self._is_just_compacted = record.tokens, False
        self.caller = self._agent_id
        if not record.overlaps:
            self.open_calls, self._result_indexes, self.handed = {}, {}, len(self.messages)
            self.unhanded_results.clear()
        opened = {f"c{number}": call for number, call in enumerate(record.calls, record.first_call)}
        self.open_calls |= opened
        self.calls = max(self.calls, record.first_call + len(record.calls) - 1)
        # Results arrive in any order. Each replaces its placeholder.
        self._result_indexes |= {label: at for at, label in enumerate(opened, len(self.messages))}
        self.messages.extend(ToolResult(call.id, OUTCOME_UNKNOWN, is_error=True) for call in record.calls)
