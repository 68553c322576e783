"""The plugin that fires the hook events of tool calls, and applies their results."""

import re
import time
from dataclasses import replace
from typing import Any, ClassVar

from raider_worker.hooks.claude_format import (
    from_tool_input,
    from_tool_response,
    input_of,
    to_tool_input,
    to_tool_response,
    tool_names,
)
from raider_worker.hooks.results import HookResult, block_reasons, for_model, joined, stop_error
from raider_worker.hooks.runner import HookRunner
from raider_worker.plugins import Assistant, Conversation, Message, Opinion, Plugin, Result, RunError
from raider_worker.plugins.pipeline import strictest
from raider_worker.protocol.policy import Action


class ToolEvents(Plugin):
    PARKED: ClassVar[tuple[str, ...]] = ("_before", "_began")

    def __init__(self, runner: HookRunner) -> None:
        super().__init__(runner.host, {})
        self._runner = runner
        self._before: dict[str, list[HookResult]] = {}  # the results from before a call, by its label
        self._began: dict[str, float] = {}
        self.stop_error: RunError | None = None  # raised once every call has its result

    async def plugin_before_tool_call(
        self, name: str, input: dict[str, Any]
    ) -> tuple[str, dict[str, Any]] | None:
        if self.stop_error:
            return None
        results = self._before[self._label] = await self._run("PreToolUse", name, input)
        for result in results:
            if result.updated_input is not None:
                input = from_tool_input(name, result.updated_input)
        if not block_reasons(results):
            results += await self._run_task_hooks(name, input)
        self._began[self._label] = time.time()
        return None if self.stop_error else (name, input)

    async def plugin_opinion(self, name: str, input: dict[str, Any]) -> Opinion | None:
        results = self._before.get(self._label, [])
        if reasons := block_reasons(results):
            return _attributed(Opinion("deny", reasons))
        return _attributed(strictest(result.opinion for result in results))

    async def before_asking(self, action: Action) -> Opinion | None:
        """The gate calls this when a call needs approval. Only a decision in JSON counts."""
        event, job = "PermissionRequest", self._runner.handlers.job
        results = await self._run(event, action.tool, action.arguments)
        given = to_tool_input(action.tool, action.arguments, self.host.directory)
        opinion = strictest(result.opinion for result in results)
        if self.stop_error:
            return Opinion("deny", str(self.stop_error))
        if (
            opinion
            and opinion.decision == "allow"
            and any(r.updated_input not in (None, given) for r in results)
        ):
            self._runner.emit_message(event, "error", "an approval with changed input is not supported")
            opinion = None
        if opinion is None and (job.attended or job.settings.waits_for_approval):
            message = f"{self.host.name} needs your permission to use {tool_names(action.tool)[0]}"
            self._runner.notify("permission_prompt", message)
        return _attributed(opinion)

    async def plugin_after_tool_call(self, name: str, input: dict[str, Any], result: Result) -> Result:
        now = time.time()
        fields: dict[str, Any] = {"duration_ms": round((now - self._began.pop(self._label, now)) * 1000)}
        if result.is_error:
            event = "PostToolUseFailure"
            fields |= {"error": result.content, "is_interrupt": False}
        else:
            event, tool_input = "PostToolUse", to_tool_input(name, input, self.host.directory)
            fields["tool_response"] = to_tool_response(name, tool_input, result)
        results = await self._run(event, name, input, **fields)
        for output in (one.updated_output for one in results if one.updated_output is not None):
            result = replace(result, content=from_tool_response(output) or "(no output)", images=())
        before = for_model("PreToolUse", self._before.pop(self._label, []))
        after = for_model(event, results, block_reasons(results))
        return replace(result, content=joined([result.content, before, after]))

    async def plugin_after_tool_calls(self, step: list[Message]) -> str:
        event, (request, *answers) = "PostToolBatch", step
        self._before.clear()  # left over from denied calls
        self._began.clear()
        if self.stop_error or not self._runner.has(event) or not isinstance(request, Assistant):
            return ""
        calls = [
            {
                "tool_name": tool_names(call.name)[0],
                "tool_input": input_of(call, self.host.directory),
                "tool_use_id": call.id,
                "tool_response": answer.content,
            }
            for call, answer in zip(request.calls, answers, strict=True)
        ]
        results = await self._runner.run(event, tool_calls=calls)
        self.stop_error = stop_error(event, [replace(one, stop=one.stop or one.block) for one in results])
        return for_model(event, results, block_reasons(results))

    async def plugin_before_llm_call(self, conversation: Conversation, iteration: int) -> Conversation:
        if self.stop_error:
            raise self.stop_error
        return conversation

    @property
    def _label(self) -> str:
        assert self.host.call is not None
        return self.host.call.label

    async def _run(self, event: str, tool: str, arguments: dict[str, Any], **more: Any) -> list[HookResult]:
        names, call = tool_names(tool), self.host.call
        more |= {"tool_name": names[0], "tool_input": to_tool_input(tool, arguments, self.host.directory)}
        more |= {"tool_use_id": call.id} if call else {}
        results = await self._runner.run(event, names, Action(tool, arguments), **more)
        self.stop_error = self.stop_error or stop_error(event, results)
        return results

    async def _run_task_hooks(self, tool: str, arguments: dict[str, Any]) -> list[HookResult]:
        """They run before the board changes, so a new task has no id yet."""
        task, subject = str(arguments.get("id", "")).strip().removeprefix("#"), arguments.get("subject", "")
        if tool == "task_create":
            event = "TaskCreated"
        elif (tool, arguments.get("status")) == ("task_update", "completed") and self._runner.has(
            "TaskCompleted"
        ):
            event, claims = "TaskCompleted", "\n".join(await self._runner.handlers.link.claims())
            line = re.search(rf"(?m)^#{re.escape(task)} (.*) \[", claims)
            subject = line[1] if line else ""
        else:
            return []
        fields = {
            "task_id": task,
            "task_subject": subject,
            "task_description": arguments.get("description", ""),
        }
        results = await self._runner.run(event, teammate_name=self.host.name, **fields)
        if event == "TaskCompleted":
            self.stop_error = self.stop_error or stop_error(event, results)
        return [HookResult(block=result.block) for result in results]


def _attributed(opinion: Opinion | None) -> Opinion | None:
    """A hook's own reason seldom says that it comes from a hook."""
    if opinion is None or opinion.decision == "allow":
        return opinion
    act = "a hook blocked it" if opinion.decision == "deny" else "a hook asks for it"
    return Opinion(opinion.decision, ": ".join(filter(None, [act, opinion.reason])))
