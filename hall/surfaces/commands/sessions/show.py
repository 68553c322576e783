"""`hall session show`."""

import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from hall.client.sessions import find_session
from hall.surfaces.terminal.report import warn, write, write_json
from hall.views.text import counted, format_duration, one_line
from raider_worker.protocol.conversation import Assistant, Image, Message, ToolCall, ToolResult, User
from raider_worker.protocol.outcome import workflow_outcome
from raider_worker.protocol.runners import is_outside
from raider_worker.sessions import records
from raider_worker.sessions.store import SessionStore
from raider_worker.sessions.transcript import read_transcript

_LINES = 4
_WIDTH = 100
_SPEAKERS = {
    "agent": "another agent",
    "notification": "notification",
    "skill": "skill",
    "summary": "summary",
    "environment": "environment",
}


def show_session(root: Path, reference: str, *, full: bool, as_json: bool) -> None:
    session_store = SessionStore(root)
    session = find_session(root, reference, to_change=False)
    found = read_transcript(session_store.path(session), in_use=session_store.in_use()(session))
    if as_json:
        write_json(
            **(session_store.describe(session) or {}),
            events=msgspec.to_builtins(found.records),
            damaged=found.damaged,
            runs=[{"run": run, "status": status} for run, status in found.runs.items()],
            unknown=[{"run": run, "call": call, "name": name} for call, (run, name) in found.unknown.items()],
        )
        return
    write(f"Session {session}")
    for paragraph in _Page(full, found.runs).paragraphs(found.records):
        write(paragraph)
    for call, (run, name) in found.unknown.items():
        write(one_line(f"The outcome of call {call} ({name}) in run {run} is unknown."))
    if found.damaged:
        lines = ", ".join(map(str, found.damaged[:10])) + ", …" * (len(found.damaged) > 10)
        warn(f"{counted(len(found.damaged), 'damaged line')} left out: {lines}")


class _Page:
    """Indents message text, so that it cannot be mistaken for a heading."""

    def __init__(self, full: bool, statuses: dict[str | None, str]) -> None:
        self._full = full
        self._statuses = statuses
        self._open_run: str | None = None

    def paragraphs(self, journal: list[records.Record]) -> Iterator[str]:
        for record in journal:
            yield from self._render(record)
        yield from self._end_of_run()

    def _render(self, record: records.Record) -> Iterator[str]:
        match record:
            case records.SessionCreated():
                if record.parent:
                    yield one_line(f"of {record.name}, a subagent of {record.parent}")
                if record.forked_from:
                    yield one_line(f"forked from {record.forked_from}")
            case records.RunStarted():
                yield from self._end_of_run()
                self._open_run = record.run
                source = record.runner if is_outside(record.runner) else record.engine
                who = f"{record.name} ({record.agent_id}) on {source}, {record.model}".removesuffix(", ")
                yield "\n" + one_line(f"== Run {record.run}, {_clock(record.time)}: {who}")
            case records.MessageRecord(role="user"):
                yield from self._message(User(record.content, record.images), record.kind)
            case records.MessageRecord():
                yield from self._assistant(record.content, record.calls, record.first_call)
            case records.ToolCalled() if record.call.startswith("s"):  # a workflow's step has no message
                call = f"{record.call} {record.name} {msgspec.json.encode(record.arguments).decode()}"
                yield "  -> " + one_line(call, None if self._full else _WIDTH)
            case records.WorkflowReturned():
                yield "\nworkflow:"
                yield _indented(workflow_outcome(record.answer, has_schema=False).response or "", 2)
            case records.ToolReturned():
                status = "" if record.status == "succeeded" else f", {record.status}"
                yield self._result(f"{record.call} {record.name}{status}", record.content, record.images)
                for text in record.messages:
                    yield from self._message(User(text), "skill")
            case records.Compacted(run=None):  # a fork's start
                for message, kind in zip(record.messages, record.kinds, strict=False):
                    yield from self._message(message, kind)
            case records.Compacted():
                yield f"\n-- Compacted to {counted(len(record.messages), 'message')}, with this summary:"
                yield _indented(record.summary, 2)
            case records.ThinkingDropped():
                yield "\n" + one_line(f"-- Thinking dropped: {record.reason}")
            case records.ImagesDropped():
                yield "\n" + one_line(f"-- Images dropped: {record.reason}")
            case records.RunFinished():
                self._open_run = None
                why = f": {record.error}" if record.error else ""
                yield "\n" + one_line(f"== {record.status} after {format_duration(record.elapsed)}{why}")

    def _end_of_run(self) -> Iterator[str]:
        if self._open_run is not None:
            is_running = self._statuses[self._open_run] == "running"
            yield "\n== still running" if is_running else "\n== interrupted: no end was recorded"

    def _message(self, message: Message, kind: str | None) -> Iterator[str]:
        match message:
            case User():
                yield f"\n{_SPEAKERS.get(kind or '', 'user')}{_with_images(message.images)}:"
                yield _indented(self._cut(message.content) if kind == "skill" else message.content, 2)
            case Assistant():
                yield from self._assistant(message.content, message.calls, None)
            case ToolResult():
                title = "failed" if message.is_error else "result"
                yield self._result(title, message.content, message.images)

    def _assistant(self, text: str, calls: tuple[ToolCall, ...], first: int | None) -> Iterator[str]:
        yield "\nassistant:"
        if text.strip():
            yield _indented(text, 2)
        for number, call in enumerate(calls, first or 0):
            label = "" if first is None else f"c{number} "
            yield "  -> " + one_line(f"{label}{call.name} {call.arguments}", None if self._full else _WIDTH)

    def _result(self, title: str, text: str, images: tuple[Image, ...]) -> str:
        title += _with_images(images)
        return f"  <- {one_line(title)}\n{_indented(self._cut(text), 5)}".rstrip()

    def _cut(self, text: str) -> str:
        if self._full:
            return text
        lines = text.rstrip().split("\n")
        kept = [line if len(line) <= _WIDTH else line[:_WIDTH] + "…" for line in lines[:_LINES]]
        if more := len(lines) - len(kept):
            kept.append(f"… {counted(more, 'more line')}")
        return "\n".join(kept)


def _indented(text: str, width: int) -> str:
    return "\n".join((" " * width + line).rstrip() for line in text.rstrip().split("\n"))


def _clock(seconds: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
    except (OverflowError, OSError, ValueError):
        return "at an unknown time"


def _with_images(images: tuple[Image, ...]) -> str:
    return f", with {counted(len(images), 'image')}" if images else ""
