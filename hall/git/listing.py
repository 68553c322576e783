"""Inspects and prunes worktrees for `hall worktrees`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from hall.git.changes import Changes, find_changes
from hall.git.command import list_paths, to_utf8
from hall.git.ignored_files import save_ignored, saved_files, saved_path
from hall.git.removal import delete
from hall.git.repository import Repository, locked
from hall.git.rewritten import count_unmerged
from hall.git.spare import tidy
from hall.git.worktree import ManagedWorktree, clear_stale_scratch
from raider_worker.protocol.errors import RaiderError, UsageError
from raider_worker.system.worktree_bounds import WORKTREES


class WorktreeStatus(Struct, frozen=True, kw_only=True):
    folder: bool  # exists
    branch: bool
    uncommitted: bool = False
    problem: str = ""  # why the branch may lack some of the work
    commits: int = 0  # that the target lacks
    saved: str = ""  # the folder with the ignored files that its agent wrote


class Pruned(NamedTuple):
    message: str
    is_kept: bool = False  # the folder or the branch remains


def inspect_worktrees(root: Path, names: Mapping[str, str | None]) -> dict[str, WorktreeStatus]:
    """`names` maps worktrees to targets; None means the current branch. Unknown folders are added."""
    folder = root / WORKTREES
    found = sorted(path.name for path in folder.iterdir() if path.is_dir()) if folder.is_dir() else []
    targets = {**names, **{name: None for name in found if name not in names}}
    if not targets:
        return {}
    repository = Repository(root)
    branches = set(repository.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split("\n"))
    statuses = {}
    for name, target in targets.items():
        worktree = ManagedWorktree(repository, name)
        is_gone = name not in found and worktree.branch not in branches  # most are, and they need no git
        head = None if is_gone else repository.tip(worktree.branch)
        statuses[to_utf8(name)] = _status(worktree, head, target)
    return statuses


def prune(root: Path, name: str, target: str | None, is_in_use: Callable[[], bool], force: bool) -> Pruned:
    if name in ("", ".", "..") or "/" in name:
        raise UsageError(f"{name!r} is not the name of a worktree")
    repository = Repository(root)
    clear_stale_scratch(repository)
    tidy(repository.root)
    try:
        with locked(repository.root, name, None):
            if is_in_use():
                return Pruned("kept: it is in use", is_kept=True)
            message, is_kept = _prune(worktree := ManagedWorktree(repository, name), target, force)
            if files := saved_files(worktree):
                message += f"; its ignored files are saved in {saved_path(worktree)}: {list_paths(files)}"
            return Pruned(message, is_kept)
    except (RaiderError, OSError) as error:
        return Pruned(to_utf8(f"kept: {error}"), is_kept=True)


def _prune(worktree: ManagedWorktree, target: str | None, force: bool) -> Pruned:
    head = worktree.repository.tip(worktree.branch)
    status = _status(worktree, head, target)
    if not force:
        if status.problem or status.uncommitted:
            return Pruned(f"kept: {status.problem or 'it has uncommitted changes'}", is_kept=True)
        if worktree.exists and (worktree.git_dir / "locked").exists():
            return Pruned("kept: it is locked with `git worktree lock`", is_kept=True)
        save_ignored(worktree)
    worktree.remove()
    if force:
        delete(saved_path(worktree))
    if not head and not status.folder:
        removed = "the saved files" if force and status.saved else "nothing: it is gone already"
        return Pruned(f"removed {removed}")
    if not head:
        return Pruned("removed the folder")
    if status.commits and not force:
        reason = f"has {status.commits} unmerged commit{'s' * (status.commits != 1)}"
    elif not worktree.repository.delete_branch(worktree.branch, head):
        reason = "is checked out"
    else:
        return Pruned("removed the folder and the branch" if status.folder else "removed the branch")
    return Pruned(f"{'removed the folder and ' * status.folder}kept the branch, which {reason}", is_kept=True)


def _status(worktree: ManagedWorktree, head: str | None, target: str | None) -> WorktreeStatus:
    repository = worktree.repository
    changes = find_changes(worktree) if worktree.exists else Changes()
    if head and not target:
        target = (repository.git.head_ref() or "").removeprefix("refs/heads/")
    return WorktreeStatus(
        folder=os.path.lexists(worktree.path),
        branch=bool(head),
        uncommitted=changes.pending or bool(changes.conflicts),
        problem=changes.problem,
        commits=count_unmerged(repository, head, repository.tip(target)) if head else 0,
        saved=str(saved) if (saved := saved_path(worktree)).is_dir() else "",
    )
