"""Renders a conversation's events into the scrollback, and tracks its state."""

from collections.abc import Callable
from functools import cache
from typing import Literal

from rich.console import RenderableType
from rich.text import Text

from hall.surfaces.chat.folds import Folds
from hall.surfaces.chat.markdown import MarkdownStream, render_markdown
from hall.surfaces.chat.rendering import clipped, hanging_indent
from hall.surfaces.chat.tool_results import ToolResults
from hall.views.summary import describe_hook_message, describe_team_event
from hall.views.text import describe_cost, format_duration, format_tokens, one_line, printable
from hall.views.tree_frame import MARKS
from hall.views.tree_state import Agent, TreeState
from raider_worker.prompt.slash_commands import as_typed
from raider_worker.protocol import stream
from raider_worker.protocol.cost import Cost
from raider_worker.protocol.errors import label_of

Spacing = Literal["block", "line"]  # lines that follow each other have no gap
Put = Callable[[RenderableType, Spacing], None]

_MARKS = {**MARKS, "started": ("→", "cyan")}
_STOPPED = MARKS["cancelled"]
_MESSAGE_LINES = 20


class ConversationView:
    def __init__(self, put: Put, folds: Folds, *, streams: bool) -> None:
        """Unless `streams` is set, the caller prints the lead's text."""
        self.tree_state = TreeState()
        self.lead: Agent | None = None
        self.stream = MarkdownStream()
        self.context: tuple[int, int] | None = None  # tokens used, and the context size
        self.turn: stream.TurnStarted | None = None  # the current turn's start event
        self.folds = folds
        self._results = ToolResults(folds)
        self._put = put
        self._streams = streams
        self._has_streamed = False  # in the current message
        self._last_error: str | None = None
        self._delegated: set[str] = set()  # the lead's calls that are reported by a subagent's own lines
        # Every turn and reload repeats its warnings, so each is shown once.
        self.warn = cache(lambda message: self.note(f"{label_of(message)}: {one_line(message)}", "yellow"))

    def reset(self) -> None:
        self.tree_state, self.lead, self.context, self._last_error = TreeState(), None, None, None

    def user_message(self, text: str) -> None:
        lines = printable(text).strip("\n").split("\n")
        starts = (line[:2000] + "…" * (len(line) > 2000) for line in lines[:_MESSAGE_LINES])
        shown = Text("\n".join(starts), "bold")
        if rest := lines[_MESSAGE_LINES:]:
            shown.append(f"\n… {len(rest):,} more", "not bold dim")
        self._put(hanging_indent(Text("> ", "bold cyan"), shown), "block")

    def answer(self, markdown: str) -> None:
        self._put(render_markdown(markdown), "block")

    def note(self, text: str, style: str = "dim") -> None:
        self._put(Text(printable(text).replace("\n", "\n  "), style), "line")

    def error(self, text: str) -> None:
        self.note(f"error: {text}", "red")

    def event(self, event: stream.StreamEvent) -> None:
        agent = self.tree_state.apply(event)
        if isinstance(event, stream.TurnStarted | stream.TurnContext | stream.TurnSent | stream.TurnFinished):
            self.lead = agent
        match event:
            case stream.TurnStarted():
                self.turn = event
            case stream.RunStarted():
                self._results.start_run(event)
            case stream.RunFinished():
                self._end_run(event)
            case stream.AgentWarning():
                self.warn(event.message)
            case stream.HookMessage():
                self.note(one_line(describe_hook_message(event), 1000))
            case stream.TurnSent():
                self.note("sent from outside this chat:")
                self.user_message(as_typed(event.text))
            case _ if agent and (description := describe_team_event(event)):
                self._line(("·", "dim"), agent.name, description)
            case _ if agent and agent is self.lead:
                self._on_lead_event(event)
            case _ if agent:
                self._on_subagent_event(agent, event)

    def _on_lead_event(self, event: stream.StreamEvent) -> None:
        match event:
            case stream.TextDelta() if self._streams:
                self._has_streamed = True
                for block in self.stream.feed(event.text):
                    self.answer(block)
            case stream.ModelWait() if self._has_streamed:
                self.stream, self._has_streamed = MarkdownStream(), False
                self.note(f"That answer was discarded, and starts again: {one_line(event.reason)}", "yellow")
            case stream.TurnContext():
                self.context = event.tokens, event.size
                self._end_message()
            case stream.HistoryCompacted():
                self.context = None
                self.note(f"Compacted the conversation, which had {format_tokens(event.tokens)} tokens.")
            case stream.ToolCall():
                self._end_message()
                self._results.start_call(event)
            case stream.ToolResult() if event.call not in self._delegated:
                for shown in self._results.render(event):
                    self._put(shown, "line")
            case stream.TurnFinished():
                self._end_turn(event)

    def _on_subagent_event(self, agent: Agent, event: stream.StreamEvent) -> None:
        match event:
            case stream.AgentStarted():
                if agent.parent is self.lead:
                    self._delegated.add(event.call)
                verb = "resumed" if event.resumed else "started"
                how = f"{verb} in the background" if agent.background else verb
                self._line(_MARKS["started"], agent.name, f"{how}: {agent.description}".removesuffix(": "))
            case stream.AgentFinished():
                figures = format_duration(event.elapsed), f"{format_tokens(agent.tokens)} tokens"
                spent = ", ".join(filter(None, [*figures, describe_cost(agent.cost, "")]))
                end = f"{event.status} ({spent}): {agent.end_reason}".removesuffix(": ")
                self._line(_MARKS.get(event.status, _STOPPED), agent.name, end)

    def _end_message(self) -> None:
        self._has_streamed = False
        for block in self.stream.finish():
            self.answer(block)

    def _end_turn(self, end: stream.TurnFinished) -> None:
        self._end_message()
        turn, self.turn = self.turn, None
        self._delegated.clear()
        self.tree_state.tokens = end.metrics.usage.tokens  # of the session; events cover only this command
        self.tree_state.set_total(Cost.of(end.metrics))
        if end.status == "failed":
            self.error(str(end.error))
            if end.reason == "budget":
                self.note("A budget counts for the whole session; /clear begins a new one.")
        elif end.status != "completed":
            self.note("Cancelled.", "yellow")
        elif turn and turn.cause == "compact" and self.context:
            self.note(end.response or "")
        self._last_error = end.error

    def _end_run(self, document: stream.RunFinished) -> None:
        self._end_message()
        self.turn = None
        if ended_abnormally(document) and document.error != self._last_error:
            self.error(f"the lead has stopped: {document.error}")
            then = "resumes the session" if document.session else "starts a new session"
            self.note(f"Your next message {then}.")

    def _line(self, mark: tuple[str, str], name: str, rest: str) -> None:
        self._put(clipped(Text.assemble(mark, f" {name} ", (one_line(rest), "dim"))), "line")


def ended_abnormally(document: stream.RunFinished) -> bool:
    """Whether a run ended early, other than by the user quitting."""
    return document.status != "completed" and document.reason not in ("left", "signal")
