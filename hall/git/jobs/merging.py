"""Merges a batch of branches in a scratch worktree, checks that exact commit, and then moves the target."""

from contextlib import ExitStack, suppress

from msgspec.structs import replace

from hall.git.changes import find_changes, work_fingerprint
from hall.git.command import GitError, to_utf8
from hall.git.fast_forward import TARGET, MoveError, recover
from hall.git.jobs.closing import commit_all_work, remove_with_branch
from hall.git.jobs.merge_chain import Candidate, Chain
from hall.git.jobs.opening import create_worktree
from hall.git.measuring import landing_reason, with_landing
from hall.git.provisioning.provision import provision
from hall.git.repository import Repository
from hall.git.rewritten import count_unmerged
from hall.git.target import RefusedError, Target
from hall.git.updating import merge_target
from hall.git.user_commands import CommandError, run_command
from hall.git.worktree import ManagedWorktree, clear_stale_scratch, scratch_at
from hall.protocol.git_jobs import (
    POSTPONED,
    MergeJob,
    MergeResult,
    OpenJob,
    TargetCheckJob,
    TargetCheckResult,
)
from raider_worker.protocol.errors import RaiderError

ATTEMPTS = 4  # the user may commit while the check runs
_FIXABLE = ("conflict", "check_failed")
_REFUSALS = (RefusedError, MoveError, GitError)

Results = dict[str, MergeResult]  # by the name of the worktree, in the batch's order


def merge_branches(repository: Repository, first: MergeJob) -> MergeResult:
    clear_stale_scratch(repository)
    shared = {"commands": first.commands, "suspected_of": first.suspected_of}
    jobs = [first, *(replace(job, **shared) for job in first.behind)]
    results, earlier = dict.fromkeys((job.name for job in jobs), POSTPONED), ""
    with ExitStack() as locks:
        for name in sorted(results):
            recover(repository, name)
            locks.enter_context(repository.lock(name))
        try:
            earlier = recover(repository, TARGET)
            _merge(repository, Target(repository, first.target), jobs, results)
        except _REFUSALS as error:
            results = dict.fromkeys(results, _refused(error))
        return _together([_settle(repository, job, results[job.name], earlier) for job in jobs])


def check_target(repository: Repository, job: TargetCheckJob) -> TargetCheckResult:
    """Checks the target alone, so that no branch is blamed for its failure. Raises if it cannot."""
    clear_stale_scratch(repository)
    if not (tip := repository.tip(job.target)):
        raise RaiderError(f"the branch {job.target} no longer exists")
    with scratch_at(repository, tip) as scratch:
        provision(scratch, job.commands)
        try:
            run_command("the check", job.commands.check, scratch, job.commands)
        except CommandError as error:
            return TargetCheckResult(status="failed", commit=tip, detail=to_utf8(error))
    return TargetCheckResult(status="passed", commit=tip)


def _merge(repository: Repository, target: Target, jobs: list[MergeJob], results: Results) -> None:
    candidates = []
    for job in jobs:
        try:
            found = _candidate(ManagedWorktree(repository, job.name), target, job)
        except _REFUSALS as error:
            found = _refused(error)
        if isinstance(found, Candidate):
            candidates.append(found)
        else:
            results[job.name] = found
    for _ in range(ATTEMPTS):
        tip = target.tip()
        unmerged = [each for each in candidates if count_unmerged(repository, each.head, tip)]
        results |= {each.job.name: MergeResult(status="merged", head=tip) for each in candidates}
        if not unmerged or _attempt(repository, target, tip, unmerged, results):
            return
    remedy = "retry when it stops changing"
    raise RefusedError(f"{target.branch} moved during each of {ATTEMPTS} checks; {remedy}")


def _attempt(
    repository: Repository, target: Target, tip: str, candidates: list[Candidate], results: Results
) -> bool:
    """False if the target has moved meanwhile."""
    with scratch_at(repository, tip) as scratch:
        chain = Chain(scratch, target, tip)
        results |= {each.job.name: chain.add(each) for each in candidates}
        if not (linked := [each for each in candidates if each.job.name in chain.links]):
            return True
        try:
            failure = chain.check(linked[0])
        except _REFUSALS as error:
            failure = _refused(error)
    try:
        if failure is None:
            return _land(repository, target, chain, results)
    except _REFUSALS as error:
        failure = _refused(error)
    if linked[1:]:
        failure = replace(POSTPONED, suspected=True, tree=failure.tree, detail=failure.detail)
    results |= dict.fromkeys(chain.links, failure)
    return True


def _land(repository: Repository, target: Target, chain: Chain, results: Results) -> bool:
    others = len(chain.links) - 1
    results |= {
        name: replace(link, head=chain.end, checked_with=others) for name, link in chain.links.items()
    }
    # If the job dies now, the others' worktrees are not prepared for a fix, so they are tried again.
    known = [result if name in chain.links else POSTPONED for name, result in results.items()]
    repository.owner.announce(replace(_together(known), head=chain.end))
    return target.advance(chain.tip, chain.end, landing_reason(chain.links))


def _refused(error: Exception) -> MergeResult:
    return MergeResult(status="refused", detail=to_utf8(error))


def _together(results: list[MergeResult]) -> MergeResult:
    return replace(results[0], behind=results[1:])


def _candidate(worktree: ManagedWorktree, target: Target, job: MergeJob) -> Candidate | MergeResult:
    """Commits the branch's work. A result means that there is nothing to check."""
    repository = worktree.repository
    if (left := commit_all_work(worktree, job.message)).conflicts:
        return MergeResult(status="conflict", detail=left.problem, files=left.conflicts)
    if not (head := repository.tip(worktree.branch)):
        if job.head and (
            not repository.git.commit_at(job.head) or count_unmerged(repository, job.head, target.tip())
        ):
            raise RefusedError(
                f"the branch {worktree.branch} was deleted before it was merged; "
                f"`git branch {worktree.branch} {job.head}` may bring it back"
            )
        return MergeResult(status="merged", head=target.tip())
    detour = worktree.record.detour
    if detour and (theirs := _count_user_commits(repository, detour, head, target.tip())):
        raise RefusedError(
            f"{worktree.branch} started after the checkout had left {target.branch}, and would bring along "
            f"{theirs} commit(s) of the user's; run `git merge --no-ff {worktree.branch}` where it belongs"
        )
    return Candidate(job, worktree, head)


def _count_user_commits(repository: Repository, start: str, head: str, tip: str) -> int:
    """Counts the commits up to `start` that `head` has and `tip` lacks."""
    shared = repository.git.query("merge-base", start, head)
    return repository.count(shared, tip) if shared else 0


def _settle(repository: Repository, job: MergeJob, result: MergeResult, recovery: str) -> MergeResult:
    """Removes or updates the worktree of a merged branch, and prepares that of a failed one for a fix."""
    worktree = ManagedWorktree(repository, job.name)
    if result.status == "refused" and result.detail:
        result = replace(result, detail=to_utf8(f"{recovery}\n{result.detail}".strip()))
    with suppress(RaiderError, OSError):  # a worktree error does not change the result
        if result.status == "merged" and not job.in_use:
            result = replace(result, removed=_remove_if_merged(worktree, result.head))
        elif result.status == "merged":
            merge_target(worktree, job.target, job.message)
        elif result.goal == "failed":
            result = _prepare_for_fix(worktree, job, result)
        elif result.status in _FIXABLE and _fingerprint(worktree, result) == job.sent_back_as:
            result = replace(result, unchanged=True)
        elif result.status in _FIXABLE and job.send_back and not result.repeated:
            result = _prepare_for_fix(worktree, job, result)
    result = replace(result, head=result.head or repository.tip(job.target) or "")
    return with_landing(repository, job, result)


def _prepare_for_fix(worktree: ManagedWorktree, job: MergeJob, result: MergeResult) -> MergeResult:
    try:
        if not worktree.exists:
            create_worktree(worktree, OpenJob(name=job.name, commands=job.commands))
        before = worktree.git("rev-parse", "HEAD")
        update = merge_target(worktree, job.target, job.message)
        if update.changed:
            files = worktree.git.entries("diff", "--name-only", "--no-renames", before, "--")
            result = replace(result, updated=[to_utf8(path) for path in files])
        files = update.conflicts or result.files
        return replace(result, files=files, sent_back_as=_fingerprint(worktree, result))
    except (RaiderError, OSError) as error:
        return replace(result, prepare_error=to_utf8(f"its worktree cannot be prepared: {error}"))


def _fingerprint(worktree: ManagedWorktree, result: MergeResult) -> str:
    return work_fingerprint(worktree, messages=result.by_hook)


def _remove_if_merged(worktree: ManagedWorktree, merged: str) -> bool:
    """Someone may have worked in it while the check ran."""
    if worktree.exists and ((changes := find_changes(worktree)).pending or changes.problem):
        return False
    head = worktree.repository.tip(worktree.branch)
    return not (head and count_unmerged(worktree.repository, head, merged)) and remove_with_branch(
        worktree, head
    )
