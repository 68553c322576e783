"""Runs an event's hooks concurrently and reports each result."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import anyio
import msgspec
from anyio.abc import TaskGroup

from raider_worker.hooks.files import session_id
from raider_worker.hooks.handlers import Handlers
from raider_worker.hooks.process import CommandResult
from raider_worker.hooks.results import HookResult, for_model, interpret, joined
from raider_worker.permissions.decision import decide_permission
from raider_worker.permissions.rules import parse_rule
from raider_worker.plugins.base import Host
from raider_worker.protocol import stream
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.hooks import Hook
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.policy import Action, Opinion, Policy, Rule
from raider_worker.protocol.redaction import redact
from raider_worker.protocol.role import DEFAULT_AGENT
from raider_worker.sessions.store import SessionStore
from raider_worker.tools.terminal_codes import strip_terminal_codes

_SHOWN_CHARACTERS = 1000
_OWN_CONFIG = ("home", ".raider/config.yml", ".raider.yml", "-o")  # as sources of a hook


@dataclass(eq=False)
class _Running:
    hook: Hook
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    released: anyio.Event = field(default_factory=anyio.Event)  # it has ended, or nothing waits for it
    is_detached: bool = False
    result: HookResult = field(default_factory=HookResult)

    def detach(self) -> None:
        self.is_detached = True
        self.released.set()


class HookRunner:
    """One for a worker. In a chat, each turn replaces `handlers`, `hooks` and `mode`."""

    PARKED: ClassVar[tuple[str, ...]] = ("prompt_id", "_spent", "_late_context")

    def __init__(self, tasks: TaskGroup, handlers: Handlers) -> None:
        self.handlers = handlers
        self.hooks: list[Hook] = []
        self.mode = ""
        self.prompt_id = ""
        self.idle_timer = anyio.CancelScope()
        self._tasks = tasks
        self._unfinished: set[anyio.Event] = set()
        self._spent: set[Hook] = set()  # those that run only once
        self._late_context: list[str] = []  # from hooks in the background

    @property
    def host(self) -> Host:
        return self.handlers.host

    @property
    def is_busy(self) -> bool:
        return bool(self._unfinished)

    def has(self, event: str) -> bool:
        return any(hook.event == event for hook in self.hooks)

    async def run(
        self, event: str, names: Sequence[str] = (), action: Action | None = None, /, **fields: Any
    ) -> list[HookResult]:
        """Returns the results in config order. Without `names`, matchers do not apply."""
        started = self._start(event, names, action, fields)
        try:
            for running in started:
                await running.released.wait()
        finally:
            for running in started:
                if not running.released.is_set():
                    running.scope.cancel()
            with anyio.CancelScope(shield=True):
                for running in started:
                    await running.released.wait()
        return [running.result for running in started if not running.is_detached]

    def notify(self, kind: str, message: str, delay: float = 0) -> None:
        """Runs Notification hooks without waiting for them. Cancel `idle_timer` to drop a delayed one."""

        async def send(timer: anyio.CancelScope) -> None:
            with timer:
                await anyio.sleep(delay)
                fields = {"notification_type": kind, "message": message, "title": "Raider Hall"}
                self._start("Notification", [kind], None, fields)

        if self.has("Notification"):
            self.idle_timer = anyio.CancelScope()
            self._tasks.start_soon(send, self.idle_timer)

    def take_late_context(self) -> str:
        texts, self._late_context = self._late_context, []
        return joined(texts)

    async def wait_for_background(self) -> None:
        for ended in list(self._unfinished):
            await ended.wait()

    def emit_message(self, event: str, kind: str, text: str) -> None:
        if text:
            self._emit(stream.HookMessage(hook_event=event, kind=kind, text=text))

    def _start(
        self, event: str, names: Sequence[str], action: Action | None, fields: dict[str, Any]
    ) -> list[_Running]:
        chosen: dict[Hook, _Running] = {}
        for hook in self.hooks:
            if hook.event == event and hook not in self._spent and self._applies(hook, names, action):
                same = msgspec.structs.replace(hook, matcher="", timeout=None, source="", condition="")
                chosen.setdefault(same, _Running(hook))
                self._spent.update([hook] * hook.once)
        if chosen:
            common = self._common_fields(event)
            for running in chosen.values():
                given = _with_journal(common) if running.hook.source in _OWN_CONFIG else common
                payload = msgspec.json.encode({**given, **fields}) + b"\n"
                self._unfinished.add(ended := anyio.Event())
                self._tasks.start_soon(self._run_hook, running, payload, ended)
        return list(chosen.values())

    def _applies(self, hook: Hook, names: Sequence[str], action: Action | None) -> bool:
        if names and not hook.matches(*names):
            return False
        if not (hook.condition and action):
            return True
        if not parse_rule(hook.condition).applies_to(action.tool):
            return False
        # It matches as a deny rule does. For a command that cannot be parsed, the hook runs.
        policy = Policy(mode="bypassPermissions", deny=(Rule(hook.condition, ""),))
        verdict = decide_permission(policy, action, self.host.directory)
        return verdict.decision == "deny" or (verdict.decision == "ask" and verdict.by == "mode")

    def _common_fields(self, event: str) -> dict[str, str]:
        host = self.host
        try:
            transcript = well_formed(str(self.handlers.files.transcript()))
        except OSError as error:
            transcript = ""
            self.emit_message(event, "error", f"the transcript cannot be written: {error.strerror}")
        common = {
            "hook_event_name": event,
            "session_id": session_id(host),
            "transcript_path": transcript,
            "journal_path": SessionStore(host.root).shown_path(host.session) if host.session else "",
            "cwd": well_formed(str(host.directory)),
            "permission_mode": self.mode,
        }
        optional = {
            "prompt_id": self.prompt_id,
            "agent_id": host.parent and host.agent_id,
            "agent_type": (host.parent or host.agent != DEFAULT_AGENT) and host.agent,
            "agent_transcript_path": event == "SubagentStop" and transcript,
        }
        return common | {key: value for key, value in optional.items() if isinstance(value, str) and value}

    async def _run_hook(self, running: _Running, payload: bytes, ended: anyio.Event) -> None:
        hook, began = running.hook, time.monotonic()
        # Only a chat outlives its answer. Elsewhere the agent waits for a hook that may wake it.
        if hook.background and (hook.wake_message is None or self.handlers.job.is_conversation):
            running.detach()
        try:
            with running.scope:
                finished = self._redacted(await self.handlers.run(hook, payload, running.detach))
                running.result = interpret(hook, finished)
                is_guard = (hook.type, hook.event) == ("prompt", "PreToolUse")
                if is_guard and finished.exit is None and self.handlers.job.role.logs_in:
                    # Such a run needs no key, so this hook may be unable to run for every call.
                    opinion = Opinion("ask", f"the prompt hook {running.result.error}")
                    running.result = replace(running.result, opinion=opinion)
                self._report(hook, finished, running.result, time.monotonic() - began)
                if running.is_detached:
                    self._deliver_late(hook, running.result)
                else:
                    self.emit_message(hook.event, "system", running.result.message)
        except Exception as error:  # raised from here, it would end the worker without an outcome
            running.result = HookResult(stop=well_formed(f"it could not be run: {error!r}"))
            self.emit_message(hook.event, "error", running.result.stop)
        finally:
            self._unfinished.discard(ended)
            running.released.set()
            ended.set()

    def _redacted(self, finished: CommandResult) -> CommandResult:
        """Strips colour codes first, since they could split a key."""
        fingerprints = self.handlers.job.fingerprints
        stdout = finished.stdout if finished.stdout.startswith("{") else strip_terminal_codes(finished.stdout)
        stderr = strip_terminal_codes(finished.stderr)
        return replace(finished, stdout=redact(stdout, fingerprints), stderr=redact(stderr, fingerprints))

    def _report(self, hook: Hook, finished: CommandResult, result: HookResult, seconds: float) -> None:
        ran = stream.HookRan(
            hook_event=hook.event,
            source=hook.source,
            command=hook.action,
            outcome="blocked" if result.block or result.stop else "error" if result.error else "success",
            exit=finished.exit,
            duration_ms=round(seconds * 1000),
            stdout=finished.stdout[:_SHOWN_CHARACTERS],
            stderr=finished.stderr[:_SHOWN_CHARACTERS],
            call=self.host.call.label if self.host.call else None,
        )
        self._emit(ran)
        if result.error:
            self.emit_message(hook.event, "error", f"`{hook.action[:_SHOWN_CHARACTERS]}` {result.error}")

    def _deliver_late(self, hook: Hook, result: HookResult) -> None:
        if result.block and hook.wake_message is not None:
            text = for_model(hook.event, [result], joined([hook.wake_message, result.block]))
            self.handlers.link.post(Mail(uuid.uuid4().hex, "notification", text))
            return
        self._late_context.append(for_model(hook.event, [result], result.message))
        if why := result.block or result.stop:
            self.emit_message(hook.event, "error", f"a hook in the background cannot block: {why}")

    def _emit(self, event: stream.StreamEvent) -> None:
        name, fields = stream.split(event)
        self.host.emit(name, **fields)


def _with_journal(common: dict[str, str]) -> dict[str, str]:
    """For a hook in our own config, the transcript is the journal."""
    return {key: common["journal_path"] if "transcript" in key else value for key, value in common.items()}
