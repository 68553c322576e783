"""Runs the tool calls of the model's last message and journals exactly one result for each."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import anyio

from raider_worker.permissions.gate import ANSWER_WITH_PLAN, Gate
from raider_worker.plugins.base import current_call
from raider_worker.plugins.pipeline import Pipeline
from raider_worker.protocol import stream
from raider_worker.protocol.conversation import ToolCall, well_formed
from raider_worker.protocol.messages import AskUser, Assignment, CallHallTool, WorkerMessage
from raider_worker.protocol.redaction import REDACTED, redact
from raider_worker.protocol.tool_calls import Call, Result, ToolError
from raider_worker.sessions.history import HALL_CALL_PREFIX, OUTCOME_UNKNOWN
from raider_worker.sessions.journal import Journal
from raider_worker.sessions.records import CallStatus, ToolAnswered, ToolAsked, ToolCalled, ToolReturned
from raider_worker.system.worktree_bounds import require_intact
from raider_worker.tools.aliases import normalize
from raider_worker.tools.argument_repair import Repaired, parse_arguments, repair
from raider_worker.tools.base import with_notes
from raider_worker.tools.files.versions import FileVersions
from raider_worker.tools.toolbox import Toolbox
from raider_worker.transport.link import Link

_SHOWN_CHARACTERS = 1000
_HOLDS_KEY = f"{REDACTED} stands for a key, which this would destroy. Edit around it with edit_file."
_NOT_RUN = "Not run: you were interrupted while {} waited for approval. Make it again if you still need it."
_CANCELLED = "This call was cancelled before it finished."


@dataclass
class _Begun:
    changed: tuple[str, dict[str, Any]] | None = None  # by plugins
    is_allowed: bool = False


@dataclass
class ToolCallRunner:
    PARKED: ClassVar[tuple[str, ...]] = ("_begun",)

    toolbox: Toolbox
    journal: Journal
    link: Link
    plugins: Pipeline
    gate: Gate
    job: Assignment
    file_versions: FileVersions
    _begun: dict[str, _Begun] = field(default_factory=dict, init=False)  # by label

    async def run(self) -> None:
        async with anyio.create_task_group() as subagents:
            for label, tool_call in self._open_calls():
                if (tool := self.toolbox.find(tool_call.name)) and tool.concurrent:
                    subagents.start_soon(self.run_call, label, tool_call)
                elif not (tool and tool.answers):
                    await self.run_call(label, tool_call)
        for label, tool_call in self._open_calls():  # the answers
            await self.run_call(label, tool_call)

    async def recover(self) -> None:
        """After a crash, only calls that the Hall deduplicates by key are safe to repeat."""
        ours, is_behind = self.journal.history.caller == self.job.agent_id, False
        for label, tool_call in self._open_calls():
            tool = self.toolbox.find(tool_call.name)
            is_replayable, was_asking = tool and tool.replayable, label in self.journal.history.unanswered
            if not is_replayable and (was_asking or is_behind):
                waiter = "this call" if was_asking else "a call before this one"
                self.record_result(label, tool_call, "failed", Result(_NOT_RUN.format(waiter)))
            elif not (ours and is_replayable):
                self.record_result(label, tool_call, "unknown", Result(OUTCOME_UNKNOWN))
            # An outside program's calls do not wait for each other.
            if was_asking and tool and not (tool.concurrent or tool_call.id.startswith(HALL_CALL_PREFIX)):
                is_behind = True
        await self.run()

    def only_waits_for(self, requests: list[WorkerMessage]) -> bool:
        """Whether each call that `run` has reached waits for one of these, with nothing half done."""
        waiting = {one.key.partition(":")[0] for one in requests if isinstance(one, CallHallTool)}
        for asked in (one.request for one in requests if isinstance(one, AskUser)):
            # An approval that a tool asks for itself, as a skill does, may follow some of its work.
            if (begun := self._begun.get(asked.call)) and not (asked.verdict and begun.is_allowed):
                waiting.add(asked.call)
        for label, tool_call in self._open_calls():
            if (tool := self.toolbox.find(tool_call.name)) and tool.answers:
                continue
            if label not in waiting:
                return False
            if not (tool and tool.concurrent):
                break
        return len(waiting) == len(requests)

    def cancel(self) -> None:
        for label, tool_call in self._open_calls():
            self.record_result(label, tool_call, "cancelled", Result(_CANCELLED))

    def _open_calls(self) -> list[tuple[str, ToolCall]]:
        """Calls without a result, with tool aliases resolved. The history keeps the model's spelling."""
        calls = self.journal.history.open_calls.items()
        return [(label, ToolCall(c.id, self.toolbox.resolve(c.name), c.arguments)) for label, c in calls]

    async def run_call(self, label: str, tool_call: ToolCall) -> Result:
        await anyio.lowlevel.checkpoint()  # the safe point: a cancelled run starts no further call
        require_intact(self.job.worktree, "worktree")
        try:
            arguments = parse_arguments(tool_call)
        except ToolError as error:
            self.record_call(label, tool_call.name, tool_call.arguments)
            result = Result(well_formed(str(error)), is_error=True)
        else:
            tool = self.toolbox.find(tool_call.name)
            repaired = repair(tool, arguments) if tool and not tool.answers else Repaired(arguments)
            call = Call(label, tool_call.id, was_parked=label in self._begun)
            result = await self._through_plugins(call, tool_call.name, repaired)
        self.record_result(label, tool_call, "failed" if result.is_error else "succeeded", result)
        return result

    async def _through_plugins(self, call: Call, name: str, repaired: Repaired) -> Result:
        """The journal and events show the call as changed by plugins, since that is what ran."""
        token, arguments = current_call.set(call), repaired.arguments
        try:
            begun = self._begun[call.label] if call.was_parked else await self._begin(call, name, arguments)
            if begun is None:
                return Result(f"Tool call '{name}' was skipped by plugin.")
            changed = begun.changed or (name, arguments)
            try:
                if changed[0] == name and (tool := self.toolbox.find(name)):
                    repaired.check(tool, changed[1])
                if not begun.is_allowed:
                    await self._check_permission(*changed, call)
                    call = replace(call, was_parked=False)  # the tool itself has done nothing yet
            except ToolError as denial:
                return Result(well_formed(str(denial)), is_error=True)
            begun.is_allowed = True
            result = await self.toolbox.run(*changed, call)
            if result.is_out_of_bounds:
                await self.gate.record_out_of_bounds(*changed, call, self._redacted(result).content)
            result = self._redacted(with_notes(result, repaired.notes))
            final = await self.plugins.after_tool_call(*changed, result)
            return self._redacted(replace(final, answer=None if final.is_error else result.answer))
        finally:
            self._begun.pop(call.label, None)
            current_call.reset(token)

    async def _begin(self, call: Call, name: str, arguments: dict[str, Any]) -> _Begun | None:
        changed = await self.plugins.before_tool_call(name, arguments)
        self.record_call(call.label, *(changed or (name, arguments)))
        if changed is None:
            return None
        is_same = changed[0] == name and changed[1] is arguments
        begun = self._begun[call.label] = _Begun(None if is_same else changed)
        return begun

    async def _check_permission(self, name: str, arguments: dict[str, Any], call: Call) -> None:
        if (tool := self.toolbox.find(name)) is None:
            if self.gate.policy.mode == "plan" and normalize(name) == "exitplanmode":
                raise ToolError(f"There is no {name} tool: the user ends plan mode. {ANSWER_WITH_PLAN}")
            return  # the toolbox reports the unknown tool
        may_destroy_key = "write" in tool.effects and self.job.fingerprints
        if may_destroy_key and any(REDACTED in str(text) for text in arguments.values()):
            raise ToolError(_HOLDS_KEY)
        opinion = await self.plugins.opinion(name, arguments)
        if tool.answers and not (opinion and opinion.decision == "deny"):
            return
        on_ask = partial(self.journal.write, ToolAsked(call=call.label))
        try:
            await self.gate.require(
                name, arguments, call, tool.effects, source=tool.source, opinion=opinion, on_ask=on_ask
            )
        except ToolError:
            self._record_answer(call.label)
            raise
        self._record_answer(call.label)

    def _record_answer(self, label: str) -> None:
        """Synced, since without it a recovery says that this call and those after it have not run."""
        if label in self.journal.history.unanswered:
            self.journal.write(ToolAnswered(call=label))
            self.journal.sync()

    def _redacted(self, result: Result) -> Result:
        clean = partial(redact, fingerprints=self.job.fingerprints)
        return replace(
            result,
            content=clean(result.content),
            answer=result.answer and clean(result.answer),
            messages=tuple(map(clean, result.messages)),
            edited_lines=tuple((clean(before), clean(after)) for before, after in result.edited_lines),
        )

    def record_call(self, label: str, name: str, arguments: object) -> None:
        self.journal.write(ToolCalled(call=label, name=name, arguments=arguments))
        self.link.emit(stream.ToolCall(call=label, name=name, arguments=arguments))

    def record_result(self, label: str, tool_call: ToolCall, status: CallStatus, result: Result) -> None:
        content = result.content
        self.journal.write(
            ToolReturned(
                call=label,
                name=tool_call.name,
                status=status,
                content=content,
                messages=result.messages,
                images=result.images,
                files=self.file_versions.take(),
                answer=result.answer,
            )
        )
        self.link.emit(
            stream.ToolResult(
                call=label,
                name=tool_call.name,
                status="failed" if status == "unknown" else status,
                ok=status == "succeeded",
                size=len(content),
                content=content[:_SHOWN_CHARACTERS],
                truncated=len(content) > _SHOWN_CHARACTERS,
                edited_lines=result.edited_lines,
            )
        )
