"""The default output: progress on stderr, the answer on stdout, then a closing line."""

import shlex
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import UNSET, json

from hall.core.concerns import MERGE_FAILED, UNMERGED
from hall.surfaces.terminal.base import Output, is_in_foreground, is_terminal, write_stderr
from hall.surfaces.terminal.plain_progress import PlainProgress
from hall.views import text
from hall.views.next_steps import RESUME, steps_after
from hall.views.summary import concern_counts, run_summary, work_labels, work_lines
from hall.views.text import counted, one_line, printable
from hall.views.tree_state import NameOf
from raider_worker.protocol import stream
from raider_worker.protocol.cost import Cost
from raider_worker.protocol.rows import DeniedCall
from raider_worker.protocol.stream import JsonObject

if TYPE_CHECKING:
    from hall.surfaces.terminal.live_progress import LiveProgress

_DENIALS_SHOWN = 10


class HumanOutput(Output):
    def __init__(self, name_of: NameOf | None, root: Path | None) -> None:
        self._root = root
        self._progress = _open_progress(name_of)
        super().__init__(self._progress.warn)

    def __exit__(self, *_: object) -> None:
        self._progress.close()

    def event(self, data: JsonObject) -> None:
        event = stream.parse(data)
        self._show_warning(event)
        self._progress.event(event)
        if isinstance(event, stream.RunFinished):
            self._progress.close()
            self._print_result(event)

    def paused(self) -> AbstractContextManager[None]:
        return self._progress.paused()

    def _print_result(self, document: stream.RunFinished) -> None:
        answer = document.response  # a run that fails for a merge has one too
        if document.structured_output is not UNSET:  # a plugin may have changed the text
            answer = json.encode(document.structured_output).decode()
        if answer:
            answer = printable(answer) if is_terminal(self._stdout) else answer
            self._write_result(answer.removesuffix("\n") + "\n")
        if document.status != "completed":
            _print_failure(document)
        if document.agents:  # a refused run cost nothing and needs only its error
            gap = "\n" if is_terminal(self._stdout) and is_terminal(sys.stderr) else ""
            steps = steps_after(document, self._root)
            steps.pop(RESUME, None)  # the command prints it last, in every output mode
            lines = [*run_summary(document), *_denials(document.denied), *work_lines(document, steps)]
            write_stderr(gap + printable("\n".join([*lines, _closing_line(document)])))


def _open_progress(name_of: NameOf | None) -> "PlainProgress | LiveProgress":
    # A background job would draw over the shell's prompt.
    if not is_terminal(sys.stderr) or text.is_dumb_terminal() or not is_in_foreground(sys.stderr):
        return PlainProgress(name_of)
    from hall.surfaces.terminal.live_progress import LiveProgress  # rich is slow to import

    return LiveProgress(name_of)


def _print_failure(document: stream.RunFinished) -> None:
    if document.response is None and (partial := (document.partial or "").strip()):
        write_stderr(_indented(f"unfinished answer:\n{partial}"))
    label = "error" if document.status == "failed" else document.status
    why = document.error or document.reason or "no reason given"
    unmerged = [each.name for each in document.concerns or () if each.kind in UNMERGED]
    if document.reason == MERGE_FAILED and unmerged:
        why = f"the work of {one_line(', '.join(unmerged), 200)} was not merged; the summary below says why"
    write_stderr(_indented(f"{label}: {why}"))


def _indented(message: str) -> str:
    """Indents further lines so that they cannot be mistaken for the Hall's output."""
    return printable(message.rstrip()).replace("\n", "\n  ")


def _denials(denied: list[DeniedCall]) -> list[str]:
    lines = []
    for call in denied[:_DENIALS_SHOWN]:
        subject = one_line(call.subject, 100)
        lines.append(one_line(f"denied to {call.name}: {call.tool} {subject} ({_deny_hint(call)})"))
    rest = len(denied) - len(lines)
    return [*lines, f"and {rest} more; --json lists them"] if rest else lines


def _deny_hint(call: DeniedCall) -> str:
    if call.by == "user":
        return "you said no"
    if not (rule := call.suggested_rule):
        return call.reason
    if one_line(rule) != rule:  # as it would be shown here, it would not match the command
        return "nobody to ask; --json has the rule that allows it"
    return f"nobody to ask; allow it with --allow {shlex.quote(rule)}"


def _closing_line(document: stream.RunFinished) -> str:
    status, metrics = document.status, document.metrics
    parts = [
        f"{status} {'in' if status == 'completed' else 'after'} {text.format_duration(document.elapsed)}",
        counted(len(document.agents), "agent"),
        *text.describe_spend(metrics.usage.tokens, Cost.of(metrics)),
    ]
    if context := document.context:
        parts.append(f"context {100 * context.tokens // context.size}% of {text.format_tokens(context.size)}")
    parts += work_labels(document) + concern_counts(document)
    if denied := document.denied:
        parts.append(f"{counted(len(denied), 'tool call')} refused")
    return " · ".join(parts)
