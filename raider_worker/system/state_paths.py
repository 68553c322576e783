"""Finds a workspace's state folders. These functions write nothing and run no git.

In a repository, state is in the git directory, safe from `git clean` and `git stash`, and the documented
workspace paths are links to it. Elsewhere it is at those paths. State found there in a repository, from an
earlier version or from before `git init`, is used in place until it is moved.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

HALL = ".raider-hall"
SESSIONS = ".raider/sessions"
RECORDS = f"{HALL}/git"
SAVED = f"{HALL}/saved"  # ignored files that agents wrote in their worktrees
EDITS = f"{HALL}/edits"  # what the file tools changed outside worktrees
FROZEN = f"{HALL}/frozen"  # what the files that `protect` names must be
IN_GIT = "raider-hall"  # in a git directory; it has a folder for each workspace of that checkout

LOCK, INFO_FILE, STORE = "hall.lock", "hall.json", "hall.db"

_STATE = "state"
_LONGEST_NAME = 200
_OUR_LINK = re.compile(rf"(?s).*/{IN_GIT}/({_STATE}(?:-[^/]+)?)/[^/]+")


class Checkout(NamedTuple):
    top: Path
    git_dir: Path

    @property
    def common_dir(self) -> Path:
        return _named_in(self.git_dir / "commondir") or self.git_dir


def checkouts(root: Path) -> Iterator[Checkout]:
    """Checkouts that contain the workspace, innermost first. Another user's, like `/tmp/.git`, is skipped."""
    real = os.path.realpath(root)
    names = real.rstrip("/").split("/")
    for folder in ("/".join(names[:count]) for count in range(len(names), 0, -1)):
        if not os.path.lexists(f"{folder}/.git"):  # the usual case, kept cheap: each step of an agent asks
            continue
        top = Path(folder or "/")
        with suppress(OSError, ValueError):
            git_dir = _named_in(top / ".git", "gitdir: ") or top / ".git"
            if (git_dir / "HEAD").is_file() and git_dir.stat().st_uid in (os.geteuid(), os.stat(real).st_uid):
                yield Checkout(top, Path(os.path.realpath(git_dir)))


def git_state_folder(root: Path) -> Path | None:
    """The workspace's folder in a git directory, which need not exist yet. None if there can be none."""
    enclosing = list(checkouts(root))
    for checkout in reversed(enclosing):  # a `git init` in a subfolder leaves its state where it is
        for folder in (folder_in(checkout, root), _before_rename(checkout, root)):
            if folder and os.path.isdir(folder):
                return folder
    return folder_in(enclosing[0], root) if enclosing and os.access(enclosing[0].git_dir, os.W_OK) else None


def hall_folder(root: Path) -> Path:
    """The folder with the store, lock, socket and log."""
    if any(exists_in_place(root / HALL / name) for name in (LOCK, INFO_FILE, STORE)):
        return root / HALL
    return git_state_folder(root) or root / HALL


def real_location(root: Path, documented: str) -> Path:
    path = root / documented
    return path if exists_in_place(path) or not (safe := git_state_folder(root)) else safe / path.name


def state_folders(root: Path) -> list[Path]:
    """Every folder that may hold state of this workspace, or of another in its checkout."""
    return [root / HALL, root / SESSIONS, *(checkout.git_dir / IN_GIT for checkout in checkouts(root))]


def folder_in(checkout: Checkout, root: Path) -> Path:
    top = checkout.top
    original = _named_in(checkout.git_dir / "gitdir")
    if original and original.parent != top and os.path.exists(original):
        top = original.parent  # this is a copy of a linked worktree, and shares its git directory
    below = os.path.relpath(os.path.realpath(root), top)
    name = _STATE if below == "." else f"{_STATE}-{quote(os.fsencode(below), safe='')}"
    if len(name) > _LONGEST_NAME:
        name = name[:_LONGEST_NAME] + hashlib.sha256(name.encode()).hexdigest()[:16]
    return checkout.git_dir / IN_GIT / name


def exists_in_place(path: Path) -> bool:
    """Whether the path exists and is not one of our links. It may be the user's own link."""
    return os.path.lexists(path) and not linked_folder(path)


def linked_folder(path: Path) -> str | None:
    with suppress(OSError):
        if found := _OUR_LINK.fullmatch(os.readlink(path)):
            return found[1]
    return None


def _before_rename(checkout: Checkout, root: Path) -> Path | None:
    """A subfolder that was renamed still links to the state under its old name."""
    name = linked_folder(root / SESSIONS) or _STATE
    old = checkout.top / unquote(name.removeprefix(_STATE)[1:], errors="surrogateescape")
    return None if len(name) > _LONGEST_NAME or os.path.exists(old) else checkout.git_dir / IN_GIT / name


def _named_in(file: Path, prefix: str = "") -> Path | None:
    with suppress(OSError, ValueError):
        if file.is_file() and (text := os.fsdecode(file.read_bytes())).startswith(prefix):
            return Path(os.path.realpath(file.parent / text.removeprefix(prefix).rstrip("\r\n")))
    return None
