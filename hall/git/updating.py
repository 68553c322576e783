"""Merges the target branch into an agent's worktree."""

from functools import partial

from hall.git.changes import commit_changes
from hall.git.checkout_files import blocking_files, changed_paths
from hall.git.command import Git, GitError, list_paths, to_utf8
from hall.git.commit_messages import merge_message
from hall.git.environment import write_excludes
from hall.git.fast_forward import Intent, move
from hall.git.ignored_files import save_ignored
from hall.git.repository import Repository
from hall.git.rewritten import with_originals
from hall.git.submodules import update_submodules
from hall.git.worktree import ManagedWorktree, scratch_at
from hall.protocol.git_jobs import UpdateJob, UpdateResult
from raider_worker.protocol.errors import RaiderError


def update_worktree(repository: Repository, job: UpdateJob) -> UpdateResult:
    with repository.lock(job.name):
        return merge_target(ManagedWorktree(repository, job.name), job.target, job.message)


def merge_target(
    worktree: ManagedWorktree, target: str | None, message: str, *, ref: str | None = None
) -> UpdateResult:
    """Merges in a scratch worktree, so that a failure leaves nothing that looks like the agent's work.

    `ref` is the target's full name, if it is not a local branch.
    """
    repository = worktree.repository
    if not target:
        return UpdateResult(False)
    if not (theirs := repository.git.commit_at(ref := ref or f"refs/heads/{target}")):
        raise RaiderError(f"the branch {target} no longer exists")
    if not worktree.exists:
        raise RaiderError(f"the worktree {worktree.path} no longer exists")
    if not repository.count(theirs, repository.tip(worktree.branch)):
        return UpdateResult(False)
    left = commit_changes(worktree, message)
    if left.conflicts:
        return UpdateResult(False, left.conflicts)
    if left.problem:
        raise RaiderError(f"cannot merge {target} into the worktree: {left.problem}")
    ours = worktree.git("rev-parse", "HEAD")
    if not repository.count(theirs, ours):  # the commit above has completed this merge
        return UpdateResult(False)
    intent, conflicts = Intent(worktree.branch, ours, theirs), []
    text = merge_message(repository.git, ours, theirs, f"Merge {target}")
    if repository.count(ours, joined := with_originals(repository, theirs, ours)):
        with scratch_at(repository, ours) as scratch:
            other = ref if joined == theirs else joined  # conflict markers show it
            if conflicts := merge(scratch.committing, other, text):
                theirs = scratch.git("rev-parse", "MERGE_HEAD")
                intent.merging, intent.unmerged = theirs, scratch.git.entries("ls-files", "--unmerged")
                intent.new = _tree_with_markers(scratch, conflicts)
            else:
                intent.new = scratch.git("rev-parse", "HEAD")
    worktree.record.conflicts, worktree.record.sides = conflicts, [ours, theirs]
    worktree.save()
    move_worktree(worktree, intent, text)
    return UpdateResult(True, [to_utf8(path) for path in conflicts])


def move_worktree(worktree: ManagedWorktree, intent: Intent, reason: str) -> None:
    """Moves its branch together with its files, which must all be committed."""
    save_ignored(worktree)  # a tracked file may replace one
    verify = partial(_refuse_overwrite, worktree, intent)
    move(worktree.repository, worktree.name, worktree.git, intent, reason, verify)
    update_submodules(worktree)


def merge(git: Git, other: str, message: str, *, fast_forward: bool = False) -> list[str]:
    """Merges in a scratch worktree, and returns the files in conflict."""
    options = ("-q", "--no-edit", "--no-stat", "--no-log", "--commit", "--cleanup=whitespace")
    try:
        git("merge", *options, "--ff" if fast_forward else "--no-ff", "-m", message, other)
    except GitError:
        conflicts = {entry.partition("\t")[2] for entry in git.entries("ls-files", "--unmerged")}
        if conflicts and git.commit_at("MERGE_HEAD"):  # without it, git has failed halfway
            return sorted(conflicts)
        raise
    return []


def _tree_with_markers(scratch: ManagedWorktree, conflicts: list[str]) -> str:
    files = [path for path in conflicts if blocking_files(scratch.path, path) == [path]]
    scratch.git.update_index(conflicts, "--force-remove")
    scratch.git.update_index(files, "--add", "--replace")
    return scratch.git("write-tree")


def _refuse_overwrite(worktree: ManagedWorktree, intent: Intent) -> None:
    """A merge may overwrite copied and ignored files, but not files that the agent has just written."""
    changes = changed_paths(worktree.git, intent.old, intent.new)
    added = (path for path, kind in changes.items() if kind == "A")
    if in_the_way := {each for path in added for each in blocking_files(worktree.path, path)}:
        git = worktree.git.using(settings={"core.excludesFile": str(write_excludes(worktree))})
        if new := in_the_way.intersection(git.entries("ls-files", "--others", "--exclude-standard")):
            raise RaiderError(f"the merge would overwrite {list_paths(new)}")
