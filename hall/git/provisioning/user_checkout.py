"""Inspects the user's checkout to find what a worktree needs from it."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from hall.git.artifacts import is_environment
from hall.git.command import Git, folders_above, list_paths, to_utf8
from hall.git.layout import is_state
from hall.git.removal import delete
from hall.git.worktree import Gap, ManagedWorktree, is_real_path


class UserCheckout:
    """Paths given as strings are relative to the top of both the checkout and the worktree."""

    def __init__(self, worktree: ManagedWorktree, *, has_setup: bool) -> None:
        self.worktree = worktree
        self.path = worktree.repository.checkout
        self.has_setup = has_setup

    @cached_property
    def tracked(self) -> list[str]:
        return self.worktree.git.entries("ls-files")

    @cached_property
    def ignored(self) -> set[str]:
        """An ignored folder is listed in place of its files."""
        return self._others("--ignored", "--exclude-standard")

    @cached_property
    def unignored(self) -> list[str]:
        """The untracked paths that `git status` shows."""
        return [path for path in self._untracked if path not in self.ignored]

    @cached_property
    def environments(self) -> list[str]:
        return [path for path in self._untracked if is_environment(self.path / path)]

    @cached_property
    def node_modules(self) -> list[str]:
        """A symlink counts only if its target is another `node_modules`."""
        found = (path for path in self._untracked if Path(path).name == "node_modules")
        real = {path: Path(os.path.realpath(self.path / path)) for path in found}
        return [path for path, folder in real.items() if folder.name == "node_modules" and folder.is_dir()]

    @cached_property
    def changed(self) -> list[str]:
        """The files in which the worktree's commit differs from the user's."""
        if not (theirs := self.worktree.repository.git.commit_at("HEAD")):
            return []
        return self.worktree.git.entries("diff-tree", "-r", "--name-only", theirs, "HEAD", "--")

    def tracked_named(self, *names: str) -> list[Path]:
        return [Path(path) for path in self.tracked if path.endswith(names) and Path(path).name in names]

    def changed_like(self, patterns: Iterable[str]) -> list[str]:
        return [path for path in self.changed if any(fnmatchcase(Path(path).name, one) for one in patterns)]

    def in_worktree(self, path: str | Path) -> Path | None:
        """Maps an absolute path to project code in the checkout to the same path in the worktree."""
        real = Path(os.path.realpath(path))
        if not os.path.isabs(path) or not real.is_relative_to(self.path):
            return None
        inside = str(real.relative_to(self.path))
        above = {one[:-1] for one in folders_above(f"{inside}/.")}
        if is_state(inside) or not above.isdisjoint(self.environments):
            return None
        ours = self.worktree.path / inside
        return ours if ours.exists() or above.isdisjoint(self.ignored) else None

    def claim(self, path: str) -> Path | None:
        """Reserves `path` in the worktree and keeps it out of commits. Returns None if it is taken."""
        dest = self.worktree.path / path
        if self.has_setup and dest.is_symlink() and dest.resolve() == (self.path / path).resolve():
            delete(dest)  # the setup command linked to the user's own, which leads to the user's code
        if os.path.lexists(dest) or not dest.parent.is_dir() or not is_real_path(dest.parent):
            return None
        self.worktree.record.provided.append(path if (self.path / path).is_file() else f"{path}/")
        return dest

    def note(self, sentence: str) -> None:
        self.worktree.record.notes.append(to_utf8(sentence))

    def add_gap(self, problem: str, remedy: str, paths: Iterable[str], *, refuses: bool = True) -> None:
        """Records a mismatch with the commit, which lasts until a command changes one of `paths`."""
        self.note(problem)
        message, times = to_utf8(f"{problem} {remedy}"), self.worktree.change_times(paths)
        self.worktree.record.gaps.append(Gap(message=message, refuses=refuses, paths=times))

    def compare_dependencies(
        self, locks: Iterable[str], manifests: Iterable[str], installed: Iterable[str], example: str
    ) -> None:
        """Adds a gap if the commit changes dependencies. An install closes it by changing `installed`."""
        if self.has_setup:
            return
        remedy = f"Set worktree_setup to the command that installs them, such as `{example}`."
        problem = "The dependencies here are those of the user's checkout, but this commit changes {}."
        if files := self.changed_like(locks):
            self.add_gap(problem.format(list_paths(files)), remedy, installed)
        elif files := self.changed_like(manifests):
            remedy = f"A dependency may therefore be missing. {remedy}"
            self.add_gap(problem.format(list_paths(files)), remedy, installed, refuses=False)

    @cached_property
    def _untracked(self) -> list[str]:
        return sorted(self._others() | self.ignored)

    def _others(self, *options: str) -> set[str]:
        paths = {
            os.path.join(top, entry.rstrip("/"))
            for top in ("", *self.worktree.record.checked_out)
            for entry in Git(self.path / top).entries("ls-files", "--others", "--directory", *options)
        }
        return {path for path in paths if not is_state(path)}
