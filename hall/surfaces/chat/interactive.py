"""A chat at a terminal."""

import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup
from prompt_toolkit.application import in_terminal
from rich.text import Text

from hall.client.client import Client
from hall.client.conversation import Conversation
from hall.client.run_request import RunRequest
from hall.config.credentials import secret_fingerprints
from hall.surfaces.chat.commands import Quit, handle_line
from hall.surfaces.chat.completion import Completions
from hall.surfaces.chat.context import CommandContext
from hall.surfaces.chat.conversation_view import ConversationView
from hall.surfaces.chat.editor import Editor, History
from hall.surfaces.chat.folds import Folds
from hall.surfaces.chat.markdown import StreamingBlock
from hall.surfaces.chat.permission_commands import AFTER_PLAN, cycle_mode
from hall.surfaces.chat.rendering import Question
from hall.surfaces.chat.screen import Scrollback, build_application
from hall.surfaces.chat.session_commands import show_recap
from hall.surfaces.chat.shell import run_shell, shell_command
from hall.surfaces.chat.status import activity, count_subagents, status_line
from hall.surfaces.terminal.approvals import Prompter
from hall.views.text import one_line
from raider_worker import __version__
from raider_worker.protocol import stream
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.redaction import redact
from raider_worker.system.concurrency import background

_TICK = 0.1
_ROWS_BESIDE_TAIL = 12


class InteractiveChat:
    def __init__(self, client: Client, tasks: TaskGroup, request: RunRequest) -> None:
        self._scrollback = scrollback = Scrollback()
        scrollback.put(Text.assemble(("Raider Hall", "bold"), (f" {__version__} · /help", "dim")), "line")
        self._view = ConversationView(scrollback.put, Folds(lambda: scrollback.width, "Ctrl-O"), streams=True)
        self._prompter = Prompter(client, self._ask)
        self.conversation = conversation = Conversation(
            client, tasks, request, self._show, self._view.warn, attended=True
        )
        self._context = CommandContext(conversation, self._view, scrollback.put)
        self._editor = Editor(
            History(
                request.root, lambda text: redact(text, secret_fingerprints(conversation.setup.plan.caller))
            ),
            Completions(conversation),
            submit=self._submit,
            cancel=self._cancel,
            interrupt=self._interrupt,
            leave=self._quit,
            shortcuts={
                "c-o": lambda: self._start(lambda: handle_line(self._context, "/unfold")),
                "s-tab": lambda: self._start(lambda: cycle_mode(self._context)),
            },
        )
        self._app = build_application(self._editor, scrollback, self._rows_above, self._rows_below)
        self._app.after_render += self._update_hold
        self._tasks = tasks
        self._streaming_block = StreamingBlock(scrollback.renderer)
        self._typing_changed = anyio.Event()
        self._is_held = False
        self._pending_lines = 0
        self._is_in_shell = False

    async def serve(self, first: str) -> int:
        show_recap(self.conversation, self._view)
        try:
            async with background(self._prompter.serve, self._tick, self._send_holds) as self._tasks:
                with suppress(EOFError, OSError):  # the terminal is closed
                    await self._app.run_async(
                        lambda: self._submit(first) if first.strip() else None,
                        set_exception_handler=False,
                        handle_sigint=False,
                    )
        finally:
            self._editor.clear_to_history()
            self._scrollback.on_output = self._scrollback.flush
            self._scrollback.flush()
        return 0

    def handle_signal(self, number: signal.Signals) -> bool:
        """Returns whether the chat continues after this signal."""
        if number == signal.SIGINT and self._app.is_running:
            if not self._is_in_shell:
                self._app.key_processor.send_sigint()
            return True
        return False

    def print_resume_hint(self) -> None:
        if self.conversation.session:
            self._scrollback.put(Text(f"Resume with: hall chat --session {self.conversation.session}", "dim"))

    def _show(self, event: stream.StreamEvent) -> None:
        if isinstance(event, stream.TurnStarted):
            self._editor.ctrl_c_pressed = False  # the next Ctrl-C is meant for this turn
        elif isinstance(event, stream.RunStarted):
            self._tasks.start_soon(self.conversation.setup.load_mcp_prompts)
        has_planned = isinstance(event, stream.TurnFinished) and self._ends_planning(event)
        self._view.event(event)
        if has_planned:
            self._view.note(AFTER_PLAN, "cyan")
        self._prompter.on_event(event)
        self._app.invalidate()

    def _ends_planning(self, end: stream.TurnFinished) -> bool:
        is_planning = self.conversation.setup.mode == "plan" and not self.conversation.has_new_policy
        is_asked = self._view.turn is not None and self._view.turn.cause == "user"
        return is_planning and is_asked and end.status == "completed" and end.idle

    def _submit(self, line: str) -> None:
        self._view.user_message(line)
        if (command := shell_command(line)) is None:
            self._start(lambda: handle_line(self._context, line))
        else:
            self._start(lambda: self._shell(command))

    def _start(self, action: Callable[[], Awaitable[None]]) -> None:
        self._pending_lines += 1
        self._tasks.start_soon(self._run, action)

    async def _run(self, action: Callable[[], Awaitable[None]]) -> None:
        try:
            await action()
        except Quit:
            self._quit()
        except RaiderError as error:
            self._view.error(str(error))
        finally:
            self._pending_lines -= 1
            self._app.invalidate()

    async def _shell(self, command: str) -> None:
        async with in_terminal():
            self._scrollback.write("\r")
            self._scrollback.flush()
            self._is_in_shell = True
            try:
                end = await run_shell(command, self.conversation.setup.request.root, None, None)
            finally:
                self._is_in_shell = False
                # Wraps to a new line unless the output has ended with one.
                self._scrollback.write(f"{' ' * (self._scrollback.width + 1)}\r")
        if end:
            self._view.note(end, "yellow")

    def _cancel(self) -> bool:
        if is_busy := self.conversation.is_busy:
            self._tasks.start_soon(self.conversation.cancel)
        return is_busy

    def _interrupt(self) -> bool:
        if is_busy := self.conversation.is_busy:
            self._tasks.start_soon(self.conversation.interrupt)
        return is_busy

    def _quit(self) -> None:
        if not self._app.is_done:
            self._app.exit()

    async def _ask(self, text: str) -> str | None:
        body, _, question = text.rpartition("\n")
        if body:
            await self._editor.wait_until_idle()
            self._scrollback.put(Question(body))
        else:
            self._view.note("That is none of the choices. To give a reason: n REASON", "yellow")
        try:
            answer = await self._editor.ask(question.strip())
        except anyio.get_cancelled_exc_class():
            if not (self._editor.ctrl_c_pressed or self._editor.escape_pressed):  # else the user knows why
                self._view.note("No longer asked.")
            raise
        self._view.note(f"? {one_line(answer or 'no', 400)}", "bold")
        return answer

    async def _tick(self) -> None:
        while True:
            await anyio.sleep(_TICK)
            if not self._editor.question and (self.conversation.is_busy or count_subagents(self._view)):
                self._app.invalidate()

    def _update_hold(self, _: object) -> None:
        """Holds mail until a submitted line has reached the Hall, so that both arrive in one turn."""
        if (is_held := self._editor.has_draft or self._pending_lines > 0) != self._is_held:
            self._is_held = is_held
            self._typing_changed.set()

    async def _send_holds(self) -> None:
        while True:
            await self._typing_changed.wait()
            self._typing_changed = anyio.Event()
            await self.conversation.hold(self._is_held)

    def _rows_above(self) -> list[str]:
        renderer, width = self._scrollback.renderer, self._scrollback.width
        room = max(self._scrollback.output.get_size().rows - _ROWS_BESIDE_TAIL, 1)
        tail = self._streaming_block.rows(self._view.stream, width)[-room:]
        rows = ["", *tail, ""] if tail else [""]
        if question := self._editor.question:
            return rows + renderer.lines(Text(question, "bold"), width)
        for line in activity(self._view, width, is_busy=self.conversation.is_busy):
            line.truncate(width, overflow="ellipsis")
            rows += renderer.lines(line, width)
        return rows

    def _rows_below(self) -> list[str]:
        editor, width = self._editor, self._scrollback.width
        if editor.ctrl_c_pressed:
            line = Text("Ctrl-C again leaves", "yellow")
        elif editor.question and editor.has_draft:
            line = Text("What you were typing comes back after this", "dim")
        else:
            setup = self.conversation.setup
            lead = self._view.lead
            model = setup.role.model or f"{setup.role.runner} {lead.first_model if lead else ''}".strip()
            line = status_line(self._view, model, width, setup.mode)
        return self._scrollback.renderer.lines(line, width)
