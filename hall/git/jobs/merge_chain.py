"""Merges branches one on top of the other in a scratch worktree, and checks the last commit."""

from typing import NamedTuple

from msgspec.structs import replace

from hall.git import frozen
from hall.git.changes import work_fingerprint
from hall.git.checkout_files import changed_paths
from hall.git.command import GitError, is_disk_full, list_paths, to_utf8
from hall.git.commit_messages import merge_message
from hall.git.commits.accepting import HookError, accept_merge, refused_by_hook
from hall.git.commits.committer import CommitRules, Committer
from hall.git.diffs.fixes import fix_for_review, has_same_changes
from hall.git.guarded_files import guarded_paths
from hall.git.jobs.closing import MAX_LISTED
from hall.git.layout import is_state
from hall.git.repository import Repository
from hall.git.rewritten import count_unmerged, with_originals
from hall.git.target import RefusedError, Target
from hall.git.updating import merge
from hall.git.user_commands import CommandError, GoalError, run_checks
from hall.git.worktree import ManagedWorktree
from hall.protocol.git_jobs import POSTPONED, Commit, MergeJob, MergeResult, run_worktree_of

_LONGEST_SUBJECT = 200


class Candidate(NamedTuple):
    job: MergeJob
    worktree: ManagedWorktree
    head: str  # of its branch


class Chain:
    """Moves no branch. A result `merged` holds only once the check has passed and the target is at `end`."""

    def __init__(self, scratch: ManagedWorktree, target: Target, tip: str) -> None:
        self._scratch, self._repository, self._target = scratch, scratch.repository, target
        self._rules = CommitRules(scratch.repository)
        self._committer: Committer | None = None  # of the last branch that was tried
        self._is_at_end = True  # no branch has failed in the scratch worktree since the last link
        self.tip = self.end = tip
        self.links: dict[str, MergeResult] = {}  # by the name of the worktree

    def add(self, candidate: Candidate) -> MergeResult:
        """A branch is blamed only for what happens on the target itself, since those ahead may never land."""
        self._repository.owner.raise_if_stopped()
        if self.links and not self._can_follow(candidate):
            return POSTPONED
        try:
            result = self._merge(candidate)
        except frozen.FrozenError as error:
            result = error.as_result(candidate.job.goal)
        except (RefusedError, GitError) as error:
            result = MergeResult(status="refused", detail=to_utf8(error))
        if not result.after:
            return POSTPONED if self.links else result
        self.links[candidate.job.name], self.end = result, result.after
        self._is_at_end = True
        return result

    def check(self, first: Candidate) -> MergeResult | None:
        """What keeps the chain from landing, or None. `first` is its first link."""
        job, commands = first.job, first.job.commands
        if _is_checked(job):
            self._target.check(self.tip, self.end)
            if job.suspected_of and job.suspected_of.tree == self._tree(self.end):
                return replace(job.suspected_of, status="check_failed", suspected=False)
            committer = self._committer if self._is_at_end else None  # its hooks may have run the setup
            try:
                (committer or self._start_at(self.end, first)).provision_for(self.end)
                with frozen.watching(self._scratch, commands.protect):
                    run_checks(self._scratch, commands, job.goal)
            except CommandError as error:
                return self._failure(error, job, self.end)
        if job.fix_base and work_fingerprint(first.worktree) != job.sent_back_as:
            return fix_for_review(self._repository, job.fix_base, first.head, self.tip)
        return None

    def _can_follow(self, candidate: Candidate) -> bool:
        """Protected files, such as hooks, may change the rules for the branches behind."""
        changes_rules = any(link.guarded for link in self.links.values())
        return not changes_rules and count_unmerged(self._repository, candidate.head, self.end) > 0

    def _merge(self, candidate: Candidate) -> MergeResult:
        (job, worktree, head), base, target = candidate, self.end, self._target
        repository, scratch, protect = self._repository, self._scratch, job.commands.protect
        origin = f"From the branch {worktree.branch} into {target.branch}."
        text = merge_message(repository.git, base, head, "Merge", job.message, origin)
        # A branch that has merged the target has it as a second parent, and must not become the target.
        is_linear = not repository.git("rev-list", "--merges", "-1", f"{base}..{head}", "--")
        committer = self._start_at(joined := with_originals(repository, base, head), candidate)
        if conflicts := merge(scratch.committing, head, text, fast_forward=is_linear):
            return MergeResult(status="conflict", files=[to_utf8(path) for path in conflicts])
        guarded = self._inspect(job, merged := scratch.git("rev-parse", "HEAD"))
        put_back = frozen.touched(scratch, protect, head, [joined])
        is_replayed = self._rules or job.tidy or joined != base or put_back
        if is_replayed and (job.may_change_guarded or not guarded):
            target.check(self.tip, merged)
            try:
                merged = accept_merge(committer, job, head, base, text)
            except CommandError as error:
                return self._failure(error, job, merged)
            guarded = self._inspect(job, merged)  # a hook may have changed files
        if guarded and not job.may_change_guarded:
            return MergeResult(status="refused", guarded=guarded)
        if merged == base:
            return MergeResult(status="merged", head=base, put_back=put_back)
        if _is_checked(job) and job.failed_trees and (tree := self._tree(merged)) in job.failed_trees:
            return MergeResult(status="check_failed", tree=tree, repeated=True)
        return MergeResult(
            status="merged",
            before=base,
            after=merged,
            commits=_commits(repository, base, merged),
            guarded=guarded,
            goal="passed" if job.goal else None,
            put_back=put_back,
            as_reviewed=job.reviewed not in ("", head)
            and has_same_changes(repository, job.reviewed, head, base),
        )

    def _start_at(self, commit: str, candidate: Candidate) -> Committer:
        scratch, target = self._scratch, self._target.branch
        if not self._is_at_end or (self._committer and self._rules.hooks):  # either may have left files
            scratch.create("--detach", commit)
        elif scratch.git("rev-parse", "HEAD") != commit:
            scratch.git("reset", "-q", "--hard", commit)
        branch = target if run_worktree_of(target) else candidate.worktree.branch
        self._committer = Committer(scratch, self._rules, candidate.job.commands, branch)
        self._is_at_end = False
        return self._committer

    def _inspect(self, job: MergeJob, merged: str) -> str:
        """Lists the protected files that the branch changes. Raises FrozenError."""
        frozen.check_merge(self._scratch, job, job.commands.protect, self.end, merged)
        changed = [
            path for path in changed_paths(self._repository.git, self.end, merged) if not is_state(path)
        ]
        return list_paths(guarded_paths(self._repository, job.policy, changed))

    def _failure(self, error: CommandError, job: MergeJob, commit: str) -> MergeResult:
        if isinstance(error, frozen.FrozenError):
            return error.as_result(job.goal)
        if is_disk_full(self._scratch.path):  # the branch is not to blame
            return MergeResult(status="refused", detail=to_utf8(f"the disk is full, and {error}"))
        if isinstance(error, HookError):
            return refused_by_hook(error)
        if isinstance(error, GoalError):
            return MergeResult(status="check_failed", detail=to_utf8(error), goal="failed")
        return MergeResult(status="check_failed", detail=to_utf8(error), tree=self._tree(commit))

    def _tree(self, commit: str) -> str:
        return self._repository.git("rev-parse", f"{commit}^{{tree}}")


def _is_checked(job: MergeJob) -> bool:
    return bool(job.commands.setup or job.commands.check or job.goal)


def _commits(repository: Repository, old: str, new: str) -> list[Commit]:
    options = ("--no-merges", "--no-show-signature", f"--max-count={MAX_LISTED}", "--format=%H %s")
    log = repository.git.entries("log", *options, f"{old}..{new}", "--")
    entries = (entry.partition(" ") for entry in log)
    return [Commit(commit, to_utf8(subject[:_LONGEST_SUBJECT])) for commit, _, subject in entries]
