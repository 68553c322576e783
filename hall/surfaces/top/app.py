"""The main screen of `hall top`: its panes and key bindings."""

import signal
import time
import traceback
from collections.abc import Awaitable
from pathlib import Path
from typing import ClassVar

import anyio
from rich.text import Text
from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import Screen
from textual.widget import Widget

from hall.client.agents import can_stop
from hall.core.records import Agent
from hall.surfaces.terminal.signal_set import SIGNALS
from hall.surfaces.top import actions, labels, memory
from hall.surfaces.top.agent_table import AgentTable
from hall.surfaces.top.dialogs import ConfirmDialog, Help, TextDialog
from hall.surfaces.top.diff_screen import DiffScreen
from hall.surfaces.top.refresh import Refresher
from hall.surfaces.top.requests import RequestPane
from hall.surfaces.top.text_pane import Line, TextPane
from hall.surfaces.top.view_state import Heights, Paragraph, Row, Snapshot, pane_heights
from hall.views.text import counted, model_label, one_line
from raider_worker.protocol.approvals import Answer, Reply
from raider_worker.protocol.errors import RaiderError

_WIDE = 90  # the width at which the board fits beside the transcript
_MEASURE_SECONDS = 5
_NOTICE_SECONDS = 4
_NONE_YET = Snapshot()
_KEYS = {
    "m": "message",
    "d": "diff",
    "x": "stop",
    "y": "answer('once')",
    "t": "answer('tree')",
    "a": "answer('always')",
    "n": "answer('no')",
    "r": "next_request",
    "b": "board",
    "e": "ended",
    "z,enter": "zoom",
    "escape": "back",
    "tab": "app.focus_next",
    "shift+tab": "app.focus_previous",
    "question_mark,f1": "help",
    "q": "app.quit",
}


class View(Screen[None]):
    # With priority, each acts before the next key is read: what is typed for a dialog must not act here.
    BINDINGS: ClassVar[list[BindingType]] = [Binding(*key, priority=True) for key in _KEYS.items()]

    def __init__(self, root: Path) -> None:
        super().__init__()
        self.snapshot = _NONE_YET
        self.table, self.requests = AgentTable(), RequestPane()
        self.transcript, self.board = TextPane("transcript", follows=True), TextPane("board")
        self._headline, self._spend_line, self._keys = Line(), Line(), Line()
        self._problem = TextPane("problem")
        self._panes = Horizontal(self.transcript, self.board, id="panes")
        self._root = root
        self._refresher = Refresher(root)
        self._wants_board: bool | None = None  # None: shown if it has content and fits
        self._zoomed: TextPane | None = None
        self._heights: dict[Widget, int] = {}
        self._notice = ("", 0.0)
        self._unsent: dict[str, str] = {}  # by agent: a message that was refused

    def compose(self) -> ComposeResult:
        self._problem.can_focus = False
        yield from (self._headline, self._problem, self.table, self._spend_line)
        yield from (self._panes, self.requests, self._keys)

    def on_mount(self) -> None:
        self.run_worker(self._refresher.run(self._show))
        self.run_worker(self._measure())

    def on_resize(self) -> None:
        self._draw()

    def on_screen_resume(self) -> None:
        self.requests.ignore_next_keys()  # a dialog's `y` may be pressed twice

    def on_agent_table_moved(self) -> None:
        self._draw()

    def _show(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.table.show(snapshot.rows)
        self.requests.update(snapshot)
        self._draw()

    async def _measure(self) -> None:
        """Measures only visible rows, since the kernel walks each process's pages."""
        measured, when = set[int](), 0.0
        while True:
            pids = {row.pid: row.record.runner for row in self.table.on_screen if row.pid}
            if pids.keys() - measured or (pids and time.monotonic() - when >= _MEASURE_SECONDS):
                self.table.memory = await anyio.to_thread.run_sync(memory.measure, pids)
                measured, when = set(pids), time.monotonic()
                self.table.repaint()
            await anyio.sleep(0.5)

    def _draw(self) -> None:
        if self.snapshot is _NONE_YET:
            return
        snapshot, status = self.snapshot, self._refresher.status
        row, width = self.table.selected, self.size.width
        self._refresher.select(row.id if row else None)
        self._headline.show(labels.headline(snapshot, status, width))
        problems = [snapshot.problem] if snapshot.problem else status.problems * (status.pid == snapshot.hall)
        self._problem.show(None, "", (Paragraph(one_line(problem), "red") for problem in problems))
        if row:
            self._draw_selected(row)
        self._arrange()
        notice, until = self._notice
        keys = labels.key_line(self._key_hints(), width)
        shows_notice = time.monotonic() < until and not self.requests.shown
        self._keys.show(Text(notice, "bold green") if shows_notice else keys)

    def _draw_selected(self, row: Row) -> None:
        agent, snapshot, rows = row.record, self.snapshot, self.snapshot.rows.values()
        parts = labels.spend_summary(row.tree, rows, time.time())
        self._spend_line.show(Text.assemble(("  its tree: ", "dim"), Text(" · ").join(parts)))
        self.board.show(row.tree.id, labels.board_title(row.tree), labels.board(row.tree, rows))
        if snapshot.selected == row.id:  # else the next snapshot has it
            model = (
                "workflow"
                if row.view.is_workflow
                else model_label(agent.runner, agent.engine, agent.model_in_use)
            )
            title = f"{agent.name} · {agent.shown_state} · {agent.id} · {model}"
            title += f", falls back to {agent.fallback}" if agent.fallback else ""
            title += f" · on {agent.node}" if agent.node else ""
            held = "held, End follows · " * self.transcript.is_held
            self.transcript.show(row.id, one_line(held + title), snapshot.transcript)

    def _arrange(self) -> None:
        table, requests, is_wide = self.table, self.requests, self.size.width >= _WIDE
        if not table.selected or (self._zoomed is requests and not requests.shown):
            self._zoomed = None
        zoomed, wants_board = self._zoomed, self._wants_board
        has_board = is_wide and bool(self.board.paragraphs) if wants_board is None else wants_board
        self.board.display = zoomed is self.board if zoomed else has_board
        self.transcript.display = zoomed is self.transcript if zoomed else is_wide or not has_board
        self.board.set_class(self.transcript.display, "beside")

        problem = min(self._problem.line_count, 3)
        lines = max(self.size.height - 2 - problem, 0)
        request = requests.line_count + 1 if requests.shown else 0
        heights = pane_heights(lines, len(table.rows) + 1, request, zoomed.id if zoomed else None)
        if not table.selected:
            heights = Heights(table=0 if self.snapshot.problem else lines)
        panes = (self._problem, table, self._spend_line, self._panes, requests)
        for pane, height in zip(panes, (problem, *heights), strict=True):
            if height != self._heights.get(pane):  # a new layout is expensive
                pane.styles.height, pane.display, self._heights[pane] = height, height > 0, height
        if not (self.focused and all(each.display for each in self.focused.ancestors_with_self)):
            self.set_focus(zoomed or table)

    def _key_hints(self) -> list[tuple[str, str]]:
        keys = [
            ("m", "message"),
            ("d", "diff"),
            ("x", "stop"),
            ("q", "quit"),
            ("b", "board"),
            ("tab", "pane"),
        ]
        keys += [("z", "unzoom" if self._zoomed else "zoom"), ("←→", "fold")]
        keys += [("e", "show ended" if self.table.hides_ended else "hide ended")]
        if not self.table.selected:
            keys = [("q", "quit")]
        if request := self.requests.shown and self.requests.shown.request:
            wider = [("t", "tree"), ("a", "always")] * bool(request.suggested)
            approval, question = [("y", "once"), ("n", "deny"), *wider], [("y", "answer"), ("n", "skip")]
            answers = approval if request.verdict else question
            keys = [*answers, ("r", "next" if len(self.requests.waiting) > 1 else "its agent"), *keys]
        return [*keys, ("?", "help")]

    def action_board(self) -> None:
        self._wants_board, self._zoomed = not self.board.display, None
        self._draw()

    def action_ended(self) -> None:
        self.table.toggle_ended()

    def action_zoom(self) -> None:
        pane = self.focused if isinstance(self.focused, TextPane) else self.transcript
        self._zoomed = None if self._zoomed else pane
        self._draw()
        self.set_focus(self._zoomed or self.table)

    def action_back(self) -> None:
        self._zoomed = None
        self._draw()
        self.set_focus(self.table)

    def action_help(self) -> None:
        self.app.push_screen(Help())

    def action_next_request(self) -> None:
        self.requests.show_next()
        if self.requests.shown:
            self.table.select(self.requests.shown.id)

    async def action_message(self) -> None:
        def send(text: str | None) -> None:
            if text:
                self._send(agent, text)

        if self.table.selected:
            agent = self.table.selected.record
            hint = "it reads this before its next step" if agent.live else "this resumes it"
            heading = one_line(f"Message to {agent.name}")
            await self.app.push_screen(TextDialog(heading, hint, self._unsent.pop(agent.id, "")), send)

    async def action_diff(self) -> None:
        if self.table.selected:
            await self.app.push_screen(DiffScreen(self._root, self.table.selected.record, self._send))

    def action_stop(self) -> None:
        if (row := self.table.selected) is None:
            return
        agent, rows = row.record, self.snapshot.rows.values()
        if not can_stop(agent):
            self.requests.ignore_next_keys()  # the `y` that would have confirmed
            self._warn(f"{agent.name} has already ended")
            return
        below = sum(other.record.live and row.view in other.view.lineage()[:-1] for other in rows)
        whom = f"{agent.name} ({agent.id})" + f" and {counted(below, 'agent')} below it" * bool(below)

        def stop(is_sure: bool | None) -> None:
            if is_sure:
                self._run_action(actions.stop(self._root, agent, self._show_notice))

        self.app.push_screen(ConfirmDialog(one_line(f"Stop {whom}?")), stop)

    async def action_answer(self, answer: Answer) -> None:
        def reply(answer: Answer, text: str = "") -> None:
            assert agent is not None
            action = actions.answer(self._root, agent, Reply(answer, text), self._show_notice, self._warn)
            self._run_action(action)

        def on_text(text: str | None) -> None:
            if text is not None and answer == "no":
                reply("no", text)
            elif text:
                reply("once", options.get(text, text))

        if (agent := self.requests.answerable) is None or (request := agent.request) is None:
            return
        options = {str(number): option for number, option in enumerate(request.options, 1)}
        what = f"{agent.name}: {request.subject}"
        if request.verdict is None and answer == "no":
            reply("no")
        elif request.verdict is None:
            hint = "a number, or your own words" if options else "your answer"
            await self.app.push_screen(TextDialog(one_line(what, 200), hint), on_text)
        elif answer == "no":
            heading = one_line(f"Deny {what}", 200)
            await self.app.push_screen(TextDialog(heading, "why not (optional)"), on_text)
        elif answer == "always" and request.suggested:
            question = one_line(f"Allow {', '.join(request.suggested)} from now on, in this workspace?")
            await self.app.push_screen(ConfirmDialog(question), lambda sure: reply(answer) if sure else None)
        else:
            reply(answer)

    @work
    async def _send(self, agent: Agent, text: str) -> None:
        try:
            await actions.message(self._root, agent, text, self._show_notice, self._warn)
        except RaiderError as error:
            self._unsent[agent.id] = text
            self._warn(str(error))

    @work
    async def _run_action(self, action: Awaitable[None]) -> None:
        try:
            await action
        except RaiderError as error:
            self._warn(str(error))

    def _show_notice(self, description: str) -> None:
        self._notice = one_line(description), time.monotonic() + _NOTICE_SECONDS
        self._draw()

    def _warn(self, problem: str) -> None:
        self.notify(one_line(problem, 1000), severity="error", timeout=10, markup=False)


class Top(App[signal.Signals]):
    """The app's result is the signal that ended it, if any."""

    CSS_PATH = "top.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True)]

    def __init__(self, root: Path) -> None:
        # The terminal's own colours, dark or light. With the theme alone, NO_COLOR would be black on black.
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.animation_level = "none"
        self.view = View(root)

    def get_default_screen(self) -> Screen[None]:
        return self.view

    def on_mount(self) -> None:
        if not self.is_headless:
            self.run_worker(self._exit_on_signal())

    async def _exit_on_signal(self) -> None:
        """Exits the app first, so that the terminal is restored before the process dies."""
        with anyio.open_signal_receiver(*SIGNALS) as received:
            self.exit(await anext(received))

    def _fatal_error(self) -> None:
        """Overrides a private method: Textual's report always shows local variables, keys among them."""
        self.panic(Text(traceback.format_exc()))
