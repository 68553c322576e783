"""A worker's hooks. In a chat they outlast a turn: those in the background, and those that skills added."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import ClassVar

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from briefing import Catalogue, Skill
from raider_worker.hooks.conversation_events import ConversationEvents
from raider_worker.hooks.files import HookFiles, session_id
from raider_worker.hooks.handlers import SESSION_END_TIMEOUT, Handlers
from raider_worker.hooks.results import block_reasons
from raider_worker.hooks.runner import HookRunner
from raider_worker.hooks.tool_events import ToolEvents
from raider_worker.permissions.gate import Gate
from raider_worker.plugins.base import Host
from raider_worker.plugins.pipeline import Pipeline
from raider_worker.prompt.frontmatter_hooks import usable_hooks
from raider_worker.prompt.slash_commands import expanded_commands
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.hooks import Hook
from raider_worker.protocol.messages import Assignment
from raider_worker.sessions.history import History
from raider_worker.system.concurrency import background
from raider_worker.tools.shell.bash import Shell
from raider_worker.transport.link import Link


@dataclass
class HookedRun:
    """The parts of the current run that hooks act on."""

    job: Assignment
    host: Host
    plugins: Pipeline
    gate: Gate
    catalogue: Callable[[], Catalogue]
    has_hooks: bool = False


class HookSession:
    PARKED: ClassVar[tuple[str, ...]] = ("_of_skills",)

    _run: HookedRun
    _tasks: TaskGroup
    _history: History

    def __init__(self, link: Link, shell: Shell, before_command: Callable[[], object] | None) -> None:
        self._link = link
        self._shell = shell
        self._before_command = before_command
        self._runner: HookRunner | None = None  # made for the first hook, so that other runs pay nothing
        self._of_skills: list[Hook] = []
        self._tool_events: ToolEvents | None = None
        self.parts: tuple[HookRunner, HookFiles, ToolEvents, ConversationEvents] | tuple[()] = ()

    @property
    def is_busy(self) -> bool:
        return bool(self.stop_error or (self._runner and self._runner.is_busy))

    @property
    def stop_error(self) -> RunError | None:
        """For a runner without model calls, before which this is otherwise raised."""
        return self._tool_events.stop_error if self._tool_events else None

    @asynccontextmanager
    async def open(self, history: History) -> AsyncIterator[None]:
        self._history = history
        try:
            async with background() as self._tasks:
                yield
                if self._runner:
                    await _end(self._runner)
        finally:
            if self._runner:
                self._runner.handlers.files.remove()

    def start_run(self, run: HookedRun) -> None:
        self._run = run
        self._shell.variables["CLAUDE_CODE_SESSION_ID"] = session_id(run.host)
        if self._runner:
            self._runner.idle_timer.cancel()
        self._install()

    def add_skill(self, skill: Skill) -> None:
        run = self._run
        hooks = usable_hooks(skill, run.host.root, run.job.settings, run.host.warn)
        # Otherwise the model could widen its own permissions by loading a skill.
        self._of_skills += (replace(hook, may_approve=False) for hook in hooks)
        self._install()

    def add_command(self, prompt: str) -> None:
        """Adds the hooks of each skill that a `/name` expanded to this prompt."""
        for name, _ in expanded_commands(prompt):
            if skill := self._run.catalogue().resolve(name):
                self.add_skill(skill)

    def _install(self) -> None:
        run, job = self._run, self._run.job
        own = [_for_subagent(hook) if job.parent else hook for hook in (*job.role.hooks, *self._of_skills)]
        if not (own or job.settings.hooks or self._runner):
            return
        files = self._runner.handlers.files if self._runner else HookFiles(run.host, self._history)
        handlers = Handlers(job, run.host, self._link, files, self._before_command)
        runner = self._runner = self._runner or HookRunner(self._tasks, handlers)
        runner.handlers, runner.hooks, runner.mode = (
            handlers,
            [*job.settings.hooks, *own],
            run.gate.policy.mode,
        )
        if not run.has_hooks:
            run.has_hooks = True
            self._tool_events = tool_events = ToolEvents(runner)
            run.gate.before_asking = tool_events.before_asking
            run.plugins.add("hooks", tool_events)
            conversation_events = ConversationEvents(runner, self._shell.variables)
            run.plugins.add("hooks", conversation_events)
            self.parts = runner, files, tool_events, conversation_events


def _for_subagent(hook: Hook) -> Hook:
    return replace(hook, event="SubagentStop", matcher="") if hook.event == "Stop" else hook


async def _end(runner: HookRunner) -> None:
    runner.idle_timer.cancel()
    if not runner.host.parent:
        reason = "prompt_input_exit" if runner.handlers.job.is_conversation else "other"
        results = await runner.run("SessionEnd", [reason], reason=reason)
        runner.emit_message("SessionEnd", "error", block_reasons(results))
    with anyio.move_on_after(SESSION_END_TIMEOUT):
        await runner.wait_for_background()
