"""Counts how often an agent has repeated its calls without getting a new result.

A result is a repeat if the same call got it in one of the last few steps, which covers cycles and parallel
calls alike. Anything new restarts the count: another call, another result, a message, an answer, or a real
wait. The count is built from the journal's records, so it outlasts a resume and a compaction.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from raider_worker.protocol.tool_calls import SHELL_PREFIX, STILL_RUNNING
from raider_worker.sessions import records

WARNING_START = "You are repeating yourself:"  # a replay finds the warning by this text, so keep it

_LONGEST_CYCLE = 10  # steps
_REAL_WAIT = {"succeeded": 5.0, "failed": 30.0}  # seconds in one call; a failure may mean "not yet"
_SHORTEST_WAIT = 0.1  # a quicker call did not wait, whatever it says: it was refused, for example
_POLLING_FACTOR = 10  # times `max_repeats`
_VARYING_FACTOR = 3  # for a success whose ids or timings vary, which may be progress, as in `git bisect`

_STATUS_TOOLS = ("hall_status", "task_list", "task_get")
_WAITING_WORD = "(?:sleep|wait|watch|poll)"
_WAITING_TOOL = re.compile(rf"(?<![a-z]){_WAITING_WORD}(?![a-z])")
_WAITING_COMMAND = re.compile(
    rf"""
      (?<![\w./=-])(?:--|start-)?{_WAITING_WORD}(?![\w./=-])  # a whole word, as in `gh run watch`
    | \.{_WAITING_WORD}\(  # a method, as in `time.sleep(5)`
    | (?:^|[;&|(\n])[ ]*(?:[\w.~/-]*/)?{_WAITING_WORD}(?![a-z])  # a program, as in `./wait-for-db.sh`
    """,
    re.VERBOSE,
)
# Plain numbers are kept, since a count or a size that changes is progress.
_INCIDENTAL = re.compile(
    rf"""
      \b(?:\d+[hm])*\d+(?:[.,]\d+)?\ ?(?:[nuµm]?s|(?:milli)?sec(?:ond)?s?|min(?:ute)?s?)\b  # a duration
    | (?<!\d)\d\d?:\d\d:\d\d(?:[.,]\d+)?  # a time of day
    | \b[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}\b  # a UUID
    | (?<![0-9a-z])(?:0x[0-9a-f]{{6,}}|(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{{7,}})\b  # an address, hash or id
    | \b(?:pid|process|seed)\W{{1,3}}\d+ | \b{SHELL_PREFIX}\d+
    | (?:/tmp|/var/folders/[\w+]+/[\w+]+/T)/[\w.-]+(?:/pytest-\d+)? | \btmp[\w.]{{6,}}  # a temporary path
    | "(?:tokens|cost_usd|duration\w*|elapsed\w*|timestamp)":\ ?[\d.e-]+  # as in hall_status
    """,
    re.VERBOSE | re.IGNORECASE,
)


@dataclass
class Seen:
    """A call with its result."""

    name: str
    arguments: object
    result: records.ToolReturned
    step: int  # the last one that had it
    count: int = 1  # of the steps that had it since anything was new

    @cached_property
    def essence(self) -> str:
        return _INCIDENTAL.sub("#", self.result.content)

    def matches(self, other: "Seen") -> bool:
        return (
            self.arguments == other.arguments
            and (self.name, self.result.images) == (other.name, other.result.images)
            and (self.result.content == other.result.content or self.essence == other.essence)
        )


class Repeats:
    def __init__(self) -> None:
        self.is_warned = False
        self.is_polling = False
        self._varies = False
        self._step = 0
        self._calls: dict[str, records.ToolCalled] = {}  # of this step, by label
        self._recent: list[Seen] = []

    @property
    def count(self) -> int:
        return max((seen.count for seen in self._recent), default=0)

    @property
    def cycle(self) -> list[Seen]:
        return [seen for seen in self._recent if seen.count]

    def allowed(self, max_repeats: int) -> int:
        return max_repeats * (_POLLING_FACTOR if self.is_polling else _VARYING_FACTOR if self._varies else 1)

    def apply(self, record: records.Record) -> None:
        match record:
            case records.MessageRecord(role="assistant", calls=(), stop="end" | "tools"):
                self._restart()
            case records.MessageRecord(role="assistant"):
                self._step += 1
                self._calls.clear()
                self._recent = [seen for seen in self._recent if self._step - seen.step <= _LONGEST_CYCLE]
            case records.MessageRecord(kind="task" | "user" | "agent") | records.RunFinished(reason="loop"):
                self._restart()
            case records.MessageRecord(kind=None) if record.content.startswith(WARNING_START):
                self.is_warned = True
            case records.StepStarted():  # a workflow has no messages by which its calls would expire
                self._recent.clear()
            case records.ToolCalled():
                self._calls[record.call] = record
            case records.ToolReturned(status="succeeded", name="ask_user"):
                self._restart()
            case records.ToolReturned(status="succeeded" | "failed") if record.call in self._calls:
                self._add(self._calls.pop(record.call), record)

    def _add(self, call: records.ToolCalled, result: records.ToolReturned) -> None:
        arguments, seconds = call.arguments, result.time - call.time
        if isinstance(arguments, dict) and call.name in ("bash", "agent"):
            arguments = {**arguments, "description": ""}  # models number their attempts there
        new, is_poll = Seen(call.name, arguments, result, self._step), _is_poll(call, result, seconds)
        earlier = next(filter(new.matches, self._recent), None)
        if earlier is None or (is_poll and seconds >= _REAL_WAIT[result.status]):
            self._restart()
        if earlier is None:
            self._recent.append(new)
        elif earlier.step < self._step:  # equal calls in one message count once
            self._varies |= result.status == "succeeded" and result.content != earlier.result.content
            earlier.step, earlier.count = self._step, earlier.count + 1
        self.is_polling |= is_poll

    def _restart(self) -> None:
        self.is_warned = self.is_polling = self._varies = False
        for seen in self._recent:
            seen.count = 0


def _is_poll(call: records.ToolCalled, result: records.ToolReturned, seconds: float) -> bool:
    if call.name in _STATUS_TOOLS:
        return result.status == "succeeded"
    if call.name == "bash_output":
        return result.content.startswith(STILL_RUNNING)
    if seconds < _SHORTEST_WAIT:
        return False
    given = call.arguments if isinstance(call.arguments, dict) else {}
    command = str(given.get("command") or given.get("code"))
    return bool(_WAITING_TOOL.search(call.name.lower()) or _WAITING_COMMAND.search(command.lower()))
