"""The task board tools and hall_merge."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Literal

from msgspec import Meta, Struct

from raider_worker.protocol import messages as wire
from raider_worker.protocol.tool_calls import Call, Result
from raider_worker.tools.base import Effect, Tool, tool
from raider_worker.tools.subagents import NoArguments, hall_tool, text_field
from raider_worker.transport.link import Link

_CREATE = "Put a task on your team's board. Nobody starts on it until an agent claims it."
_CLAIM = """\
Claim the task with this id, or else the next free one. While it is blocked this call waits, \
at no cost. It is an error when no task is left for you."""
_UPDATE = """\
Mark your task completed, give it back with pending, drop it with deleted, or add a note or blockers. \
A task that is completed in a worktree unblocks others once it is merged."""
_LIST = "The tasks on your team's board."
_GET = "One task, with its description and notes."
_MERGE = """\
Merge an isolated agent's branch into {}, once that agent has finished and the project's \
check passes. A conflict or a failed check goes back to it, and this call waits while it fixes that. \
Calls in one step share one check."""

TaskId = str | int  # models send both
Blockers = Annotated[list[TaskId], Meta(description="Ids of the tasks that must be done first")]


class CreateArguments(Struct):
    subject: Annotated[str, text_field("One line")]
    description: Annotated[str, Meta(description="All that its owner needs to know")] = ""
    blocked_by: Blockers = []


class ClaimArguments(Struct):
    id: TaskId = ""


class UpdateArguments(Struct):
    id: TaskId
    status: Literal["pending", "in_progress", "completed", "deleted"] | None = None
    note: str = ""
    blocked_by: Blockers = []


class GetArguments(Struct):
    id: TaskId


class MergeArguments(Struct):
    id: Annotated[str, text_field("The agent's id or name")]
    review_fix: Annotated[bool, Meta(description="Return such a fix to you for review, unmerged")] = False


def team_tools(link: Link, job: wire.Assignment) -> list[Tool]:
    async def invoke_and_refresh(call: Call, request: wire.TeamTool) -> Result:
        result = await link.invoke(call, request)
        if result.is_error or job.worktree is None or not (changes := await link.update_worktree()):
            return result
        return replace(result, content=f"{result.content}\n\n{changes}")

    async def claim(given: ClaimArguments, call: Call) -> Result:
        return await invoke_and_refresh(call, wire.ClaimTask(_id(given.id) or None))

    async def update(given: UpdateArguments, call: Call) -> Result:
        request = wire.UpdateTask(_id(given.id), given.status, given.note, _ids(given.blocked_by))
        return await (invoke_and_refresh if given.status == "in_progress" else link.invoke)(call, request)

    async def merge(given: MergeArguments, call: Call) -> Result:
        return await invoke_and_refresh(call, wire.MergeBranch(given.id.strip(), given.review_fix))

    def create(given: CreateArguments) -> wire.CreateTask:
        return wire.CreateTask(given.subject, given.description, _ids(given.blocked_by))

    # The user has ordered the delivery, and the run branch is the team's own.
    merge_effects: tuple[Effect, ...] = () if job.settings.deliver else ("write", "code")
    merge_text = _MERGE.format("the run branch" if job.settings.deliver else "the user's branch")
    return [
        hall_tool(link, "task_create", _CREATE, CreateArguments, create),
        tool("task_claim", _CLAIM, ClaimArguments, claim, replayable=True),
        tool("task_update", _UPDATE, UpdateArguments, update, replayable=True),
        hall_tool(link, "task_list", _LIST, NoArguments, lambda _: wire.ShowTasks(), "read"),
        hall_tool(link, "task_get", _GET, GetArguments, lambda given: wire.ShowTasks(_id(given.id)), "read"),
        tool(
            "hall_merge", merge_text, MergeArguments, merge, *merge_effects, concurrent=True, replayable=True
        ),
    ]


def _id(given: str | int) -> str:
    return str(given).strip().removeprefix("#")


def _ids(given: Iterable[str | int]) -> list[str]:
    return [*dict.fromkeys(filter(None, map(_id, given)))]
