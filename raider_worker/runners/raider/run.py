"""Assembles one run from its parts and records its outcome."""

import logging
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import anyio

from raider_worker import __version__
from raider_worker.hooks.session import HookSession
from raider_worker.plugins.pipeline import Pipeline
from raider_worker.prompt.roles import load_catalogue
from raider_worker.prompt.system_prompt import build_system_prompt, worktree_note
from raider_worker.protocol import stream
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import JournalError, RaiderError, RunError, SessionInUseError
from raider_worker.protocol.mail import Mail, notification
from raider_worker.protocol.messages import Assignment, Stop
from raider_worker.protocol.model import EngineError
from raider_worker.protocol.outcome import Outcome, completed
from raider_worker.protocol.redaction import redact
from raider_worker.runners.raider.environment_notes import EnvironmentNotes
from raider_worker.runners.raider.inbox import Inbox
from raider_worker.runners.raider.loop import Progress, run_loop
from raider_worker.runners.raider.metered_link import MeteredLink
from raider_worker.runners.raider.model_calls import ModelCaller
from raider_worker.runners.raider.reached_instructions import ReachedInstructions
from raider_worker.runners.raider.tool_calls import ToolCallRunner
from raider_worker.runners.raider.toolset import Toolset, additional_directories, working_directory
from raider_worker.sessions.edit_log import EditLog, deliver_notice
from raider_worker.sessions.journal import Journal
from raider_worker.sessions.records import RunFinished, RunStarted, SessionCreated, Warned
from raider_worker.sessions.store import SessionStore
from raider_worker.system.worktree_bounds import require_intact
from raider_worker.tools.files.versions import FileVersions
from raider_worker.tools.shell.bash import Shell, ShellEnd
from raider_worker.tools.toolbox import Toolbox
from raider_worker.transport.link import Link

log = logging.getLogger(__name__)


class Run:
    def __init__(
        self, root: Path, assignment: Assignment, link: Link, before_command: Callable[[], None] | None = None
    ) -> None:
        self._root = root
        self._shown_root = well_formed(str(root))
        self._job = assignment
        self._link = link
        self._before_command = before_command or (lambda: None)
        self._shell = Shell(
            working_directory(root, assignment),
            self._on_shell_end,
            before_command,
            assignment.grace,
            sandbox=assignment.settings.sandbox,
            directories=additional_directories(assignment),
            workspace=root,
            worktree=assignment.worktree,
            read_only=assignment.role.read_only_checkout and not assignment.worktree,
            memory_mb=assignment.settings.limits.max_command_memory_mb,
        )
        self._hooks = HookSession(link, self._shell, before_command)
        self._scope = anyio.CancelScope()
        self._stopped: Outcome | None = None
        self._grants = list(assignment.grants)
        self._session_started = False
        edit_log = EditLog(root, assignment.tree or assignment.agent_id)
        self._save_edit = partial(edit_log.saving, assignment.agent_id, self._warn_from_thread)

    def stop(self, outcome: Outcome) -> None:
        """Ends the run at its next safe point. The last `outcome` given is the one recorded."""
        self._stopped = outcome
        self._scope.cancel()

    def handle_stop(self, stop: Stop) -> None:
        self.stop(stop.outcome)

    async def execute(self) -> Outcome:
        try:
            with SessionStore(self._root).journal(self._job.session, self._warn) as journal:
                async with self._hooks.open(journal.history):
                    return await self._serve(journal)
        except RaiderError as error:
            return failure_of(error)

    async def _serve(self, journal: Journal) -> Outcome:
        began, plugins = time.monotonic(), Pipeline()
        async with self._processes():
            outcome = await self._attempt(journal, plugins)
        return await self._finish(journal, plugins, outcome, began)

    def _processes(self) -> AbstractAsyncContextManager[object]:
        """Its end ends whatever the agent has started."""
        return self._shell

    async def _attempt(self, journal: Journal, plugins: Pipeline) -> Outcome:
        calls: ToolCallRunner | None = None
        role = self._job.role
        endpoint = self._job.settings.endpoints.get(role.engine)
        configured = endpoint.options.get("reasoning_effort") if endpoint else None
        self._model_link = MeteredLink(self._link, role.command_effort or role.effort or configured)
        with self._scope:
            try:
                toolset = self._build_toolset(journal, plugins)
                toolbox = await self._build_toolbox(journal, toolset)
                calls = ToolCallRunner(
                    toolbox, journal, self._link, plugins, toolset.gate, self._job, toolset.file_versions
                )
                answer = await self._answer(journal, toolset, calls)
                return completed(answer, is_json=role.schema is not None)
            except Exception as error:
                return failure_of(error)
        assert self._stopped is not None
        if calls and self._stopped.status == "cancelled":  # interrupted calls stay open for a resume
            calls.cancel()
        return self._stopped

    async def _finish(self, journal: Journal, plugins: Pipeline, outcome: Outcome, began: float) -> Outcome:
        if self._scope.cancelled_caught and self._stopped:
            outcome = self._stopped
        if outcome.response == "" and not self._job.role.workflow:
            self._warn("the model ended without an answer")
        with anyio.CancelScope() as self._scope:  # from here on, a stop cancels the plugins
            outcome = await plugins.after_raid(outcome)
        if self._scope.cancelled_caught and self._stopped:
            outcome = self._stopped
        elapsed = round(time.monotonic() - began, 3)
        journal.write(
            RunFinished(
                status=outcome.status,
                reason=outcome.reason,
                error=outcome.error,
                signal=outcome.signal,
                elapsed=elapsed,
                metrics=self._model_link.metrics(elapsed),
            )
        )
        return outcome

    def _build_toolset(self, journal: Journal, plugins: Pipeline) -> Toolset:
        # Agents can write new agents and skills, so the catalogue is reloaded at each step.
        catalogue_at = lru_cache(1)(lambda _: load_catalogue(self._root, self._job.settings))
        return Toolset(
            self._root,
            self._job,
            self._link,
            self._shell,
            plugins,
            lambda: catalogue_at(journal.history.calls),
            self._warn,
            FileVersions(journal.history.files, None if self._job.worktree else self._save_edit),
            grants=self._grants,
            hooks=self._hooks,
            report_spawn=partial(self._report_spawn, journal),
            has_failed_call=lambda: journal.history.structured.has_failed_call,
        )

    async def _build_toolbox(self, journal: Journal, toolset: Toolset) -> Toolbox:
        tools = []
        try:
            require_intact(self._job.worktree)
            toolset.load_plugins()
            await toolset.mcp.connect()
            tools = toolset.tools()
        finally:
            self._record_start(journal, [tool.name for tool in tools if not tool.denied])
        return Toolbox(tools)

    def _build_model_caller(self, journal: Journal, toolset: Toolset, toolbox: Toolbox) -> ModelCaller:
        job, specs = self._job, toolbox.specs
        prompt = build_system_prompt(
            job.role, self._shown_root, specs, lead=job.answers_user, isolated=bool(job.worktree)
        )
        link = self._model_link
        return ModelCaller(link, journal, toolset.plugins, job.role, job.settings.limits, prompt, toolbox)

    async def _answer(self, journal: Journal, toolset: Toolset, calls: ToolCallRunner) -> str:
        model = self._build_model_caller(journal, toolset, calls.toolbox)
        inbox = self._build_inbox(journal, toolset)
        return await run_loop(self._link, journal, inbox, model, calls, Progress(self._max_steps))

    @property
    def _max_steps(self) -> int:
        limit = self._job.settings.limits.max_iterations
        return min(limit, self._job.role.max_turns or limit)

    def _build_inbox(self, journal: Journal, toolset: Toolset) -> Inbox:
        job, starts_session, self._session_started = self._job, not self._session_started, True
        notes = EnvironmentNotes(
            journal,
            job,
            toolset.directory,
            toolset.gate,
            self._shell,
            toolset.tool_names,
            toolset.mcp.instructions(toolset.tool_names),
            instructions=ReachedInstructions(self._root, job, self._warn),
            deliver_notice=partial(deliver_notice, self._root, job.session or job.agent_id),
        )
        return Inbox(
            journal,
            job.role,
            toolset.plugins,
            job.session,
            toolset.commands,
            environment_notes=notes,
            on_prompt=self._hooks.add_command,
            lead=job.answers_user,
            note=worktree_note(job.worktree) if job.worktree else "",
            starts_session=starts_session,
            warn=self._warn,
            expand_mcp=toolset.mcp.expand,
        )

    def _record_start(self, journal: Journal, tools: list[str]) -> None:
        job, role = self._job, self._job.role
        identity: dict[str, Any] = {
            "agent": role.agent,
            "agent_id": job.agent_id,
            "name": job.name,
            "parent": job.parent,
            "depth": job.depth,
            "guards": None if job.parent else job.settings.guards,
        }
        if journal.is_new:
            session = job.session or ""
            journal.write(SessionCreated(id=session, root=self._shown_root, raider=__version__, **identity))
        journal.write(
            RunStarted(engine=role.engine, model=role.model, tools=tools, runner=role.runner, **identity)
        )
        if job.parent is None:
            self._link.emit(
                stream.RunStarted(
                    agent=role.agent,
                    name=job.name,
                    engine=role.engine,
                    model=role.model,
                    session=job.session,
                    run=journal.run,
                    cwd=self._shown_root,
                    permission_mode=job.settings.policy.mode,
                    tools=tools,
                    raider_version=__version__,
                    runner=role.runner,
                )
            )
            self._link.emit(stream.RunState(state="running"))

    async def _on_shell_end(self, end: ShellEnd) -> None:
        text = notification(end.id, end.call_id, end.status, end.summary, end.output, usage="")
        self._link.post(Mail(uuid.uuid4().hex, "notification", redact(text, self._job.fingerprints)))

    def _report_spawn(self, journal: Journal, warning: stream.AgentWarning) -> None:
        warning.message = redact(well_formed(warning.message), self._job.fingerprints)
        journal.write(Warned(message=warning.message, call=warning.call or "", agent=warning.agent or ""))
        self._link.emit(warning)

    def _warn_from_thread(self, message: str) -> None:
        anyio.from_thread.run_sync(self._warn, message)

    def _warn(self, message: str) -> None:
        self._link.emit(stream.AgentWarning(redact(well_formed(message), self._job.fingerprints)))


def failure_of(error: BaseException) -> Outcome:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error:
        case JournalError():
            return Outcome("interrupted", "journal", well_formed(str(error)))
        case RunError():
            reason = error.reason
        case EngineError():
            reason = "engine_error"
        case SessionInUseError():
            reason = "session_in_use"
        case RaiderError():
            reason = "error"
        case _:
            log.error("the run failed", exc_info=error)
            return Outcome("failed", "error", well_formed(f"internal error: {error!r}"))
    return Outcome("failed", reason, well_formed(str(error)))
