"""Keeps what the setup command made in a scratch worktree, for the next one whose setup has the same key."""

import os
from bisect import bisect_left
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR

from hall.git.command import Git, nul_joined
from hall.git.removal import Keeps, discard, sweep


class SetupOutput:
    def __init__(self, root: Path, folder: Path) -> None:
        self._root, self._folder = root, folder
        self._list = folder / "list"  # the key and the entries. It exists only while they are all there
        self._key = ""
        self._entries: list[str] = []  # the untracked files and folders
        self._stamps: dict[str, int] = {}

    def restore(self, git: Git, key: str) -> bool:
        """Moves the output into the worktree. False if the setup must run."""
        if not self._list.exists():
            return False
        kept, *entries, _ = os.fsdecode(self._list.read_bytes()).split("\0")
        if kept != key:
            return False
        tracked = sorted(f"{path}/" for path in git.entries("ls-files"))
        if not all(_has_room(git.folder, entry, tracked) for entry in entries):
            return False
        self._list.unlink()
        for number, entry in enumerate(entries):
            discard(self._root, git.folder / entry)  # an included file, or the Python layer
            (self._folder / str(number)).rename(git.folder / entry)
        return True

    def remember(self, git: Git, key: str) -> None:
        """Call it when the setup has just finished."""
        self._entries = git.entries("ls-files", "--others", "--directory")
        with suppress(OSError):  # a folder cannot be read
            self._key, self._stamps = key, self._scan(git.folder, lambda *_: True)

    def keep(self, top: Path) -> None:
        """Takes the output without what was added to it, unless any of it was changed or removed."""
        key, self._key = self._key, ""
        if key and self._stamps == self._scan(
            top, lambda path, found: self._stamps.get(path) == _stamp(found)
        ):
            discard(self._root, self._folder)
            self._folder.mkdir(parents=True)
            for number, entry in enumerate(self._entries):
                (top / entry).rename(self._folder / str(number))
            (draft := self._folder / "draft").write_bytes(os.fsencode(nul_joined([key, *self._entries])))
            draft.rename(self._list)

    def _scan(self, top: Path, keeps: Keeps) -> dict[str, int]:
        stamps = {}

        def note(path: str, found: os.stat_result) -> bool:
            if is_kept := keeps(path, found):
                stamps[path] = _stamp(found)
            return is_kept

        for entry in self._entries:
            if _is_in_real_folder(top / entry) and note(entry, (top / entry).lstat()) and entry.endswith("/"):
                sweep(self._root, top, note, entry)
        return stamps


def _stamp(found: os.stat_result) -> int:
    return found.st_mode if S_ISDIR(found.st_mode) else found.st_ctime_ns


def _has_room(top: Path, entry: str, tracked: list[str]) -> bool:
    """Whether the commit has the entry's folder, and nothing at or below the entry."""
    at = bisect_left(tracked, prefix := f"{entry.rstrip('/')}/")
    return _is_in_real_folder(top / entry) and not (at < len(tracked) and tracked[at].startswith(prefix))


def _is_in_real_folder(path: Path) -> bool:
    return path.parent.is_dir() and os.path.realpath(path.parent) == str(path.parent)
