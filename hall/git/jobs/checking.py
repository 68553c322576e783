"""Prepares a run branch that is to be held or published, and checks it without merging it."""

from msgspec.structs import replace

from hall.git import frozen
from hall.git.changes import work_fingerprint
from hall.git.command import is_disk_full, to_utf8
from hall.git.commits.accepting import accept_branch, refused_by_hook
from hall.git.commits.committer import CommitRules, Committer
from hall.git.jobs.closing import commit_all_work, remove_with_branch
from hall.git.jobs.merging import ATTEMPTS
from hall.git.measuring import bases_of, fork_point, guarded_changes, measure
from hall.git.repository import Repository
from hall.git.user_commands import CommandError, GoalError, run_checks
from hall.git.worktree import ManagedWorktree, clear_stale_scratch, scratch_at
from hall.protocol.git_jobs import CheckJob, MergeResult
from raider_worker.protocol.errors import RaiderError


def check_branch(repository: Repository, job: CheckJob) -> MergeResult:
    """Raises if the branch's author is not to blame."""
    clear_stale_scratch(repository)
    with repository.lock(job.name):
        worktree = ManagedWorktree(repository, job.name)
        for _ in range(ATTEMPTS):
            result = _prepare_and_check(worktree, job)
            if not result.after or result.after == repository.tip(worktree.branch):
                break
        else:
            raise RaiderError(f"{worktree.branch} moved during each of {ATTEMPTS} checks")
        if result.status == "ready":
            return result
        fingerprint = work_fingerprint(worktree, messages=result.by_hook)
        return replace(result, sent_back_as=fingerprint, unchanged=fingerprint == job.sent_back_as)


def _prepare_and_check(worktree: ManagedWorktree, job: CheckJob) -> MergeResult:
    repository = worktree.repository
    if (left := commit_all_work(worktree, job.message)).conflicts:
        return MergeResult(status="conflict", detail=left.problem, files=left.conflicts)
    if not (head := repository.tip(worktree.branch)):
        raise RaiderError(f"the branch {worktree.branch} was deleted")
    bases = bases_of(repository, job)
    if not (base := fork_point(repository, head, bases)):
        raise RaiderError(f"the branch {worktree.branch} shares no commit with its base")
    keep = [*bases, *filter(None, [job.pushed and repository.git.commit_at(job.pushed)])]
    with scratch_at(repository, head) as scratch:
        committer = Committer(scratch, CommitRules(repository), job.commands, worktree.branch)
        try:
            if put_back := frozen.touched(scratch, job.commands.protect, head, keep):
                frozen.check_branch(scratch, job, job.commands.protect, head, job.pushed)
            head = accept_branch(worktree, job, committer, base, keep)
            frozen.check_branch(scratch, job, job.commands.protect, head, job.pushed)
        except frozen.FrozenError as error:
            return error.as_result(job.goal)
        except CommandError as error:  # a hook, or the setup that it needs
            return refused_by_hook(error)
        size, guarded = measure(repository, base, head), guarded_changes(repository, job.policy, base, head)
        ready = MergeResult(status="ready", before=base, after=head, size=size, guarded_files=guarded)
        ready = replace(ready, put_back=put_back)
        if not (ready.size.files or job.pushed):
            return MergeResult(status="ready", removed=remove_with_branch(worktree, head))
        return _check(committer, job, ready) if job.commands.check or job.goal else ready


def _check(committer: Committer, job: CheckJob, ready: MergeResult) -> MergeResult:
    scratch = committer.scratch
    tree = scratch.git("rev-parse", f"{ready.after}^{{tree}}")
    failed = replace(ready, status="check_failed", tree=tree)
    if tree in job.failed_trees:
        return replace(failed, repeated=True)
    try:
        committer.provision_for(ready.after)
        with frozen.watching(scratch, job.commands.protect):
            run_checks(scratch, job.commands, job.goal)
    except frozen.FrozenError as error:
        return error.as_result(job.goal)
    except CommandError as error:
        if is_disk_full(scratch.path):
            raise RaiderError(f"the disk is full, and {error}") from None
        return replace(failed, detail=to_utf8(error), goal="failed" if isinstance(error, GoalError) else None)
    return replace(ready, goal="passed" if job.goal else None)
