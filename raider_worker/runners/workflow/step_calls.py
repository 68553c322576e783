"""Carries out a workflow's steps as tool calls, so they get the same hooks, permissions, events and logs."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from raider_worker.permissions.gate import Denied
from raider_worker.protocol.conversation import ToolCall
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.model import ToolSpec
from raider_worker.protocol.tool_calls import Call, Result, ToolError
from raider_worker.runners.raider.tool_calls import ToolCallRunner
from raider_worker.runners.raider.toolset import Toolset
from raider_worker.sessions.journal import Journal
from raider_worker.system.worktree_bounds import require_intact
from raider_worker.tools.argument_repair import Repaired
from raider_worker.tools.base import Effect, Tool
from raider_worker.tools.toolbox import Toolbox

Work = Callable[[dict[str, Any], Call], Awaitable[Result]]  # gets the arguments as hooks have left them


class StepCalls(ToolCallRunner):
    def __init__(self, journal: Journal, toolset: Toolset) -> None:
        job, gate = toolset.job, toolset.gate
        effects: dict[str, tuple[Effect, ...]] = {
            "agent": (),
            "send_message": (),
            "bash": ("code",),
            "hall_merge": () if job.settings.deliver else ("write", "code"),
            "branch_diff": ("read",),
            "branch_check": (),
        }
        schema = {"type": "object", "properties": {}}
        tools = Toolbox(Tool(ToolSpec(name, "", schema), self._do_work, its) for name, its in effects.items())
        super().__init__(tools, journal, toolset.link, toolset.plugins, gate, job, toolset.file_versions)
        self._hooks = toolset.hooks
        self._work: dict[str, Work] = {}
        self._results: dict[str, Result] = {}
        choice = job.role.tools
        for name in ("agent", "bash", "hall_merge"):
            if not choice.allows(name) or (effects[name] and not choice.is_inherited(name)):
                gate.deny([name], "the tools of an agent above it")
        if job.depth == 0:  # the user has chosen this workflow; a model has chosen any other
            gate.allow(["hall_merge"], "the workflow")

    def hook_error(self) -> RunError | None:
        """Set once a hook has asked to stop the run."""
        return self._hooks.stop_error if self._hooks else None

    async def perform(self, call: Call, name: str, arguments: dict[str, Any], work: Work) -> Result:
        """The result has `details` only if `work` gave them. Otherwise its content is why it did not run."""
        require_intact(self.job.worktree, "worktree")
        tool_call, self._work[call.label] = ToolCall(call.id, name, ""), work
        try:
            shown = await self._through_plugins(call, name, Repaired(arguments))
        except asyncio.CancelledError:
            self.record_result(call.label, tool_call, "cancelled", Result("The step was cut off."))
            raise
        finally:
            del self._work[call.label]
            own = self._results.pop(call.label, None)
        if own is None:
            shown = replace(shown, is_error=True)
        self.record_result(call.label, tool_call, "failed" if shown.is_error else "succeeded", shown)
        # What hooks add is meant for a model, and would corrupt an answer or a patch.
        return own if own and name != "bash" else replace(shown, details=own.details if own else None)

    async def _do_work(self, arguments: dict[str, Any], call: Call) -> Result:
        self._results[call.label] = result = self._redacted(await self._work[call.label](arguments, call))
        error = (result.details or {}).get("error")
        return replace(result, content=error) if error else result

    async def _check_permission(self, name: str, arguments: dict[str, Any], call: Call) -> None:
        try:
            await super()._check_permission(name, arguments, call)
        except Denied as denied:
            raise ToolError(denied.fact) from None  # without the advice for a model
