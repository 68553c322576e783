"""Checks a goal apart from any merge: on an agent's branch, or in the workspace, which needs no git."""

from hall.git import frozen
from hall.git.command import is_disk_full, to_utf8
from hall.git.jobs.closing import commit_all_work
from hall.git.provisioning.provision import provision
from hall.git.repository import Repository, Workspace
from hall.git.user_commands import CommandError, run_goal, run_goal_in_place
from hall.git.worktree import ManagedWorktree, clear_stale_scratch, scratch_at
from hall.protocol.git_jobs import GoalJob, GoalResult
from raider_worker.protocol.errors import RaiderError


def check_goal(workspace: Workspace, job: GoalJob) -> GoalResult:
    """Raises if the result would say nothing about the work."""
    try:
        if job.in_place:
            _check_in_place(workspace, job)
        else:
            _check_branch(Repository(workspace.root, workspace.owner), job)
    except CommandError as error:
        if is_disk_full(workspace.root):
            raise RaiderError(f"the disk is full, and {error}") from None
        return GoalResult(status="failed", detail=to_utf8(error))
    return GoalResult(status="passed")


def _check_in_place(workspace: Workspace, job: GoalJob) -> None:
    with frozen.in_checkout(workspace.root, job.commands.protect, job.name):
        if job.goal:
            run_goal_in_place(job.goal, workspace, job.commands)


def _check_branch(repository: Repository, job: GoalJob) -> None:
    clear_stale_scratch(repository)
    with repository.lock(job.name):
        worktree = ManagedWorktree(repository, job.name)
        if (left := commit_all_work(worktree, job.message)).conflicts:
            raise CommandError(left.problem)
        commit = repository.tip(worktree.branch) or (job.start and repository.git.commit_at(job.start))
        if not (commit := commit or repository.head_of(job.parent, job.target)):
            raise RaiderError(f"the branch {worktree.branch} no longer exists")
        with scratch_at(repository, commit) as scratch:
            frozen.check_branch(scratch, job, job.commands.protect, commit)
            if job.goal:
                provision(scratch, job.commands)
                with frozen.watching(scratch, job.commands.protect):
                    run_goal(job.goal, scratch, job.commands)
