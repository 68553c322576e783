"""Follows a run branch that someone has rewritten on the forge, so that what they removed stays removed."""

from hall.git.changes import commit_changes
from hall.git.command import GitError, list_paths
from hall.git.fast_forward import Intent
from hall.git.repository import Repository
from hall.git.updating import move_worktree
from hall.git.worktree import ManagedWorktree, scratch_at
from raider_worker.protocol.errors import RaiderError


def last_removed(repository: Repository, head: str, pushed: str, tip: str) -> str | None:
    """The newest commit of `head` that the remote branch had at `pushed`, if its `tip` now lacks that."""
    if not (pushed and repository.git.commit_at(pushed)):
        return None
    shared = repository.git.query("merge-base", head, pushed)
    return shared if shared and repository.count(shared, tip) else None


def follow_force_push(worktree: ManagedWorktree, pushed: str, tip: str, message: str) -> bool:
    """Moves the worktree's unpushed commits onto `tip`. False if nothing was removed."""
    repository = worktree.repository
    is_merging = (worktree.git_dir / "MERGE_HEAD").exists()
    head = worktree.git("rev-parse", f"refs/heads/{worktree.branch}")
    if not (removed := last_removed(repository, head, pushed, tip)) and not is_merging:
        return False
    problem = commit_changes(worktree, message).problem
    head = worktree.git("rev-parse", f"refs/heads/{worktree.branch}")
    if not (removed := last_removed(repository, head, pushed, tip)):
        return False

    def refusal(reason: str) -> RaiderError:
        return RaiderError(
            f"someone has force-pushed {worktree.branch}, and the unpushed work cannot be moved onto their "
            f"version: {reason}. Run `git rebase --onto {tip[:12]} {removed[:12]}` in {worktree.path}, or "
            f"drop that work there with `git reset --hard {tip[:12]}`, and try again"
        )

    if problem:
        raise refusal(problem)
    if repository.git("rev-list", "--merges", f"{removed}..{head}", "--"):
        raise refusal("it has a merge commit, whose own changes would be lost")
    with scratch_at(repository, head) as scratch:
        git = scratch.committing.using(settings={"rebase.updateRefs": "false"})
        try:
            git("rebase", "-q", "--merge", "--no-autosquash", "--no-fork-point", "--onto", tip, removed)
        except GitError:
            if not (entries := git.entries("ls-files", "--unmerged")):
                raise
            git("rebase", "--abort")
            paths = list_paths(entry.partition("\t")[2] for entry in entries)
            raise refusal(f"both change {paths}") from None
        new = git("rev-parse", "HEAD")
    move_worktree(worktree, Intent(worktree.branch, head, new), "follow a force-push")
    return True
