"""The branch that merges go into. Only this module changes the user's branches and files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hall.git.checkout_files import blocking_files, changed_paths
from hall.git.command import Git, list_paths
from hall.git.fast_forward import TARGET, Intent, MoveError, is_interrupted, move, recover
from hall.git.layout import is_state
from hall.git.repository import Repository, operation_in
from hall.git.submodules import update_submodules
from hall.git.worktree import ManagedWorktree, read_text
from hall.protocol.git_jobs import run_worktree_of
from raider_worker.protocol.errors import RaiderError

_MAX_PATHSPECS = 25  # git tries each on each file


class RefusedError(RaiderError):
    pass


class Target:
    def __init__(self, repository: Repository, branch: str | None, action: str = "merge") -> None:
        if not branch:
            raise RefusedError("there is no branch to merge onto: HEAD was detached when the run started")
        self._repository = repository
        self._action = action
        self.branch = branch
        name = run_worktree_of(branch)
        lead = ManagedWorktree(repository, name) if name else None
        self._lead = lead if lead and lead.exists else None  # the worktree that has this run branch

    def tip(self) -> str:
        if not (tip := self._repository.tip(self.branch)):
            raise RefusedError(f"the branch {self.branch} no longer exists")
        return tip

    def check(self, old: str, new: str) -> Git | None:
        """Refuses a move that would disturb the user. Returns the checkout that has the branch."""
        changes = changed_paths(self._repository.git, old, new)
        if state := [path for path in changes if is_state(path) and changes[path] != "D"]:
            raise RefusedError(f"the branch changes Raider Hall's state files: {list_paths(state)}")
        if not (git := self._checkout()):
            return None
        if operation := operation_in(git.path("--git-dir")):
            raise RefusedError(f"{operation} is in progress in {git.folder}; finish or abort it first")
        if (overlap := list(_uncommitted_overlap(git, changes))) and self.tip() == old:
            raise RefusedError(
                f"the {self._action} would overwrite what is not committed in {git.folder}: "
                f"{list_paths(overlap)}; commit{'' if self._lead else ', stash'} or move that first"
            )
        if closed := [path for path in changes if not _can_write(git.folder / path)]:
            paths = list_paths(closed)
            raise RefusedError(f"the {self._action} cannot write to the folders of {paths} in {git.folder}")
        return git

    def advance(self, old: str, new: str, reason: str) -> bool:
        """Returns False if the branch is no longer at `old`."""
        if self._lead is None:
            return self._advance(TARGET, old, new, reason)
        with self._repository.lock(self._lead.name):  # or its close could commit half of the move
            recover(self._repository, self._lead.name)
            has_moved = self._advance(self._lead.name, old, new, reason)
            with suppress(RaiderError, OSError):
                if has_moved:  # with its record as it is now
                    update_submodules(ManagedWorktree(self._repository, self._lead.name))
            return has_moved

    def _advance(self, name: str, old: str, new: str, reason: str) -> bool:
        if self.tip() != old:
            return False
        git, intent = self.check(old, new), Intent(self.branch, old, new)
        self._repository.owner.raise_if_stopped()
        try:
            move(self._repository, name, git, intent, reason, lambda: self.check(old, new))
        except MoveError:
            if self.tip() == old or is_interrupted(self._repository.root, name):
                raise
            return False
        return True

    def _checkout(self) -> Git | None:
        common = self._repository.common_dir
        for git_dir in (common, *common.glob("worktrees/*")):  # these detach HEAD, but hold the branch
            for file in ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"):
                if read_text(git_dir / file) in (f"refs/heads/{self.branch}", self.branch):
                    what = operation_in(git_dir) or "an operation"
                    raise RefusedError(f"{what} is in progress on {self.branch}; finish or abort it first")
        if not (checkout_of := self._repository.checkout_of(self.branch)):
            return None
        if self._lead and checkout_of == self._lead.path:
            if problem := self._lead.unsafe_reason():
                raise RefusedError(f"the worktree of {self.branch} cannot be updated: {problem}")
            return self._lead.git
        if checkout_of != self._repository.checkout:
            if is_state(os.path.relpath(checkout_of, self._repository.root)):
                raise RefusedError(f"{self.branch} is checked out in an agent's worktree, {checkout_of}")
            if checkout_of != common and not (checkout_of / ".git").exists():
                raise RefusedError(f"{self.branch} is checked out in {checkout_of}, which is missing")
        return Git(Git(checkout_of).path("--show-toplevel"))


def _uncommitted_overlap(git: Git, changes: dict[str, str]) -> Iterator[str]:
    """Git's own check names only some files, and would restore one that the user has deleted."""
    options = ("--porcelain", "--untracked-files=no", "--ignore-submodules=dirty", "--no-renames")
    paths = changes if len(changes) <= _MAX_PATHSPECS else ()  # with none, git looks at every file
    status = git.using({"GIT_LITERAL_PATHSPECS": "1"}).entries("status", *options, "--", *paths)
    yield from (entry[3:] for entry in status if entry[3:] in changes)
    for path in (path for path, kind in changes.items() if kind == "A"):
        yield from (leaf for leaf in blocking_files(git.folder, path) if changes.get(leaf) != "D")


def _can_write(path: Path) -> bool:
    return os.access(next(folder for folder in path.parents if os.path.isdir(folder)), os.W_OK | os.X_OK)
