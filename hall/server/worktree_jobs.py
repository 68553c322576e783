"""Runs the git jobs that the core requests, in order and one at a time for each worktree."""

from contextlib import AsyncExitStack
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from hall.config.credentials import current_caller, resolve_credentials
from hall.core import events
from hall.core.branches import job_fields
from hall.core.records import Agent
from hall.core.run_branches import describe_to_lead
from hall.git.runner import GitJobRunner
from hall.protocol import git_jobs
from hall.protocol.publishing import FetchJob, FetchResult, PublishJob, PublishResult, RemoteJob
from hall.server.baselines import Baselines
from hall.server.state_manager import StateManager
from raider_worker.protocol import stream
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.redaction import redact
from raider_worker.protocol.worktree import Worktree

T = TypeVar("T")


class WorktreeJobs:
    def __init__(
        self, manager: StateManager, runner: GitJobRunner, baselines: Baselines, tasks: TaskGroup
    ) -> None:
        self._manager = manager
        self._runner = runner
        self._baselines = baselines
        self._tasks = tasks
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()
        self._abort = anyio.Event()  # aborts the one running merge or check
        self._publishing: dict[str, anyio.Event] = {}  # by lead: aborts its job

    def carry_out(self, action: events.RepositoryAction) -> None:
        match action:
            case events.CloseWorktree():
                self._tasks.start_soon(self._close, action)
            case events.StartMerge():
                self._abort = anyio.Event()
                self._tasks.start_soon(self._merge, action, self._abort)
            case events.CheckGoal():
                self._abort = anyio.Event()
                self._tasks.start_soon(self._check_goal, action, self._abort)
            case events.AbortMerge() | events.AbortGoalCheck():
                self._abort.set()
            case events.CheckTarget():
                self._abort = anyio.Event()
                self._tasks.start_soon(self._check_target, action, self._abort)
            case events.StopTargetCheck():
                self._tasks.start_soon(_set_after, self._abort, action.after)
            case events.PublishBranch():
                self._publishing[action.lead.id] = anyio.Event()
                self._tasks.start_soon(self._publish, action)
            case events.AbortPublishing() if abort := self._publishing.get(action.lead.id):
                abort.set()

    async def open(self, agent: Agent, abort: anyio.Event) -> Worktree | None:
        """Opens the agent's worktree, after its ancestors' worktrees, which it branches from."""
        worktree = None
        for host in (each for each in reversed(agent.lineage) if each.branch):
            if start := _remote_start(host):
                await self._fetch(host, abort)
            job = git_jobs.OpenJob(**job_fields(host), commands=host.tree.commands, start=start)
            opened = await self._run(host, job, git_jobs.OpenResult, abort)
            if host is agent:
                self._manager.apply(events.WorktreeOpened(host, opened))
                if host.delivery and host.delivery.must_fetch:
                    await self._fetch(host, abort)
            worktree = opened.worktree
        if worktree and (delivery := agent.lead.delivery if agent.attempt else agent.delivery):
            return replace(worktree, notes=[*worktree.notes, describe_to_lead(delivery)])
        return worktree

    async def update(self, agent: Agent) -> str:
        """Merges the target into the agent's worktree, and returns a note for the agent."""
        if (host := agent.branch_owner) is None or (target := host.target) is None:
            return ""
        if host.delivery or host.attempt:
            return ""  # a run branch takes nothing from the user's until it is merged
        try:
            result = await self._run(host, git_jobs.UpdateJob(**job_fields(host)), git_jobs.UpdateResult)
        except RaiderError as error:
            return f"Your worktree may lack what has been merged into {target}: {error}"
        note = f"The latest {target} is now merged into your worktree."
        if result.conflicts:
            return f"{note} First resolve the conflict markers in {', '.join(result.conflicts)}."
        return note if result.changed else ""

    async def _fetch(self, lead: Agent, abort: anyio.Event) -> None:
        """If this fails, the lead works anyway, and the push then finds out whether it is behind."""
        result = FetchResult()
        try:
            if forge := lead.tree.settings.forge:
                forge = replace(forge, base=lead.own_delivery.base)
                job = FetchJob(
                    **job_fields(lead),
                    forge=forge,
                    commands=lead.tree.commands,
                    pushed=lead.own_delivery.pushed,
                )
                result = await self._run(lead, job, FetchResult, abort)
        except RaiderError as error:
            warning = stream.AgentWarning(f"it works with the commits that were fetched earlier: {error}")
            self._manager.apply(events.EventReported(lead, warning))
        self._manager.apply(events.BranchFetched(lead, result))

    async def _publish(self, action: events.PublishBranch) -> None:
        lead = action.lead
        try:
            result = await self._run(lead, action.job, PublishResult, self._publishing[lead.id])
            event = events.BranchPublished(lead, result)
        except RaiderError as error:
            event = events.BranchPublished(lead, None, str(error))
        del self._publishing[lead.id]
        self._manager.apply(event)

    async def _close(self, action: events.CloseWorktree) -> None:
        try:
            result = await self._run(action.agent, action.job, git_jobs.CloseResult)
        except RaiderError as error:
            result = git_jobs.CloseResult(keep_reason=str(error))
        self._manager.apply(events.WorktreeClosed(action.agent, result))

    async def _merge(self, action: events.StartMerge, abort: anyio.Event) -> None:
        author = action.merge.author
        try:
            result = await self._run(author, action.job, git_jobs.MergeResult, abort)
        except RaiderError as error:
            result = git_jobs.MergeResult(status="refused", detail=str(error))
            if behind := action.merge.behind:  # any of them may be the cause
                result = replace(git_jobs.POSTPONED, suspected=not abort.is_set())
                result = replace(result, behind=[result] * len(behind))
        self._manager.apply(events.MergeAttempted(action.merge, self._redact_result(author, result)))

    def _redact_result(self, author: Agent, result: git_jobs.MergeResult) -> git_jobs.MergeResult:
        detail, prepare_error = (self._redact(author, text) for text in (result.detail, result.prepare_error))
        behind = [self._redact_result(author, each) for each in result.behind]
        return replace(result, detail=detail, prepare_error=prepare_error, behind=behind)

    async def _check_target(self, action: events.CheckTarget, abort: anyio.Event) -> None:
        result: git_jobs.TargetCheckResult | None = None
        try:
            result = await self._run(action.lead, action.job, git_jobs.TargetCheckResult, abort)
            result = replace(result, detail=self._redact(action.lead, result.detail))
        except RaiderError as error:
            if not abort.is_set():
                result = git_jobs.TargetCheckResult(status="not_run", detail=str(error))
        self._manager.apply(events.TargetChecked(action.job, result))

    async def _check_goal(self, action: events.CheckGoal, abort: anyio.Event) -> None:
        author = action.check.author
        try:
            async with self._baselines.working(author):
                result = await self._run(author, action.job, git_jobs.GoalResult, abort)
            result = replace(result, detail=self._redact(author, result.detail))
        except RaiderError as error:
            result = git_jobs.GoalResult(status="not_run", detail=str(error))
        self._manager.apply(events.GoalChecked(action.check, result))

    async def _run(
        self,
        host: Agent,
        job: git_jobs.AnyJob | PublishJob | FetchJob,
        kind: type[T],
        abort: anyio.Event | None = None,
    ) -> T:
        # A tree that is killed while interrupted has no caller, so use the Hall's own environment.
        credentials = self._manager.credentials.get(host.tree_id) or resolve_credentials(
            host.tree.settings, current_caller(), []
        )
        if not isinstance(job, git_jobs.CloseJob | git_jobs.UpdateJob | git_jobs.RecoveryJob):
            commands = replace(job.commands, fingerprints=credentials.fingerprints)
            job = replace(job, commands=replace(commands, protect=host.tree.settings.protect))
        if isinstance(job, RemoteJob):
            job = replace(job, token=credentials.forge_token)
        async with AsyncExitStack() as locks:
            for each in [job, *job.behind] if isinstance(job, git_jobs.MergeJob) else [job]:
                await locks.enter_async_context(self._locks.setdefault(each.name, anyio.Lock()))
            try:
                return await self._runner.run(job, kind, credentials, abort)
            except (RaiderError, OSError) as error:
                raise RaiderError(redact(well_formed(str(error)), credentials.fingerprints)) from None

    def _redact(self, agent: Agent, output: str) -> str:
        return redact(output, self._manager.credentials[agent.tree_id].fingerprints)


def _remote_start(lead: Agent) -> str:
    """The remote base's tracking ref, if the lead's run branch is to be created there."""
    forge, delivery = lead.tree.settings.forge, lead.delivery
    if not (forge and forge.starts_at_base and delivery) or delivery.start or delivery.pushed:
        return ""
    return f"refs/remotes/{forge.remote}/{delivery.base}" if delivery.mode == "pr" else ""


async def _set_after(event: anyio.Event, seconds: float) -> None:
    await anyio.sleep(seconds)
    event.set()
