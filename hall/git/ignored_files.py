"""Saves the ignored files that an agent wrote, which no commit holds, outside its worktree."""

import os
import shutil
from pathlib import Path

from hall.git.artifacts import work_files
from hall.git.checkout_files import back_up
from hall.git.command import folders_above
from hall.git.spare import next_tick
from hall.git.submodules import ignored_in_submodules
from hall.git.worktree import ManagedWorktree, is_real_path
from raider_worker.protocol.worktree import WRITTEN_PATHS_FILE
from raider_worker.system.state_folders import make_folder, unique_name
from raider_worker.system.state_paths import SAVED, real_location

_UNTRACKED = ("--others", "--exclude-standard", "--directory")
_IGNORED = ("--ignored", *_UNTRACKED)


def saved_path(worktree: ManagedWorktree) -> Path:
    """The folder that holds the ignored files which the worktree's agent wrote."""
    return real_location(worktree.repository.root, SAVED) / worktree.name


def saved_files(worktree: ManagedWorktree) -> list[str]:
    top = saved_path(worktree)
    files = (Path(above, name) for above, _, names in os.walk(top) for name in names)
    return sorted(str(file.relative_to(top)) for file in files)


def mark_start(worktree: ManagedWorktree) -> None:
    """Records a time that is after provisioning and before the agent's first write."""
    worktree.record.started = next_tick(worktree.git_dir / "raider-clock")


def save_ignored(worktree: ManagedWorktree) -> None:
    """Requires a worktree with no `unsafe_reason`. If it raises, the worktree must be kept."""
    if not worktree.exists:
        return
    record = worktree.record
    entries = {*worktree.git.strict.entries("ls-files", *_IGNORED)}
    entries |= {*ignored_in_submodules(worktree, _IGNORED)}
    entries |= {*worktree.git.entries("ls-files", *_UNTRACKED)}  # build output, which may hold a report
    provided = set(record.provided)
    written = {
        path
        for entry in entries | provided
        if is_real_path((worktree.path / entry).parent)
        for path in work_files(worktree.path, entry)
        if (worktree.path / path).stat().st_ctime_ns >= record.started
        # An older record has no start, so a change to a provided file cannot be seen.
        and (record.started or provided.isdisjoint((path, *folders_above(path))))
    }
    written |= _written_by_tools(worktree, entries)
    if written and (written := written.difference(worktree.git.entries("ls-files"))):
        make_folder(worktree.repository.root, SAVED)
    for path in written:
        _link(worktree.path / path, saved_path(worktree) / path)


def restore_ignored(worktree: ManagedWorktree) -> None:
    """Gives a resumed agent its saved files back."""
    for path in saved_files(worktree):
        file = worktree.path / path
        if not os.path.lexists(file) and is_real_path(file.parent) and _blocker(file) is None:
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(saved_path(worktree) / path, file)


def _written_by_tools(worktree: ManagedWorktree, uncommitted: set[str]) -> set[str]:
    """Files that a file tool wrote are work even in a folder that looks like a cache."""
    record = worktree.git_dir / WRITTEN_PATHS_FILE
    paths = map(os.fsdecode, record.read_bytes().split(b"\0")) if record.exists() else ()
    tops = set(map(Path, uncommitted))
    return {
        path
        for path in paths
        if not tops.isdisjoint((Path(path), *Path(path).parents))
        and (worktree.path / path).is_file()
        and is_real_path(worktree.path / path)
    }


def _link(file: Path, saved: Path) -> None:
    """A hard link takes no time or space."""
    if old := saved if saved.is_dir() else _blocker(saved):  # a file has become a folder, or the reverse
        old.rename(unique_name(old))
    saved.parent.mkdir(parents=True, exist_ok=True)
    saved.unlink(missing_ok=True)
    back_up(file, saved)


def _blocker(path: Path) -> Path | None:
    return next((parent for parent in path.parents if parent.is_file()), None)
