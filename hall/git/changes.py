"""Finds and commits a worktree's uncommitted changes."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hall.git.artifacts import build_output
from hall.git.command import GitError, folders_above, list_paths, to_utf8
from hall.git.commit_messages import commit_message
from hall.git.fast_forward import is_interrupted
from hall.git.repository import operation_in
from hall.git.submodules import GITLINK, is_unchanged
from hall.git.worktree import ManagedWorktree, is_real_path

MESSAGE_FILE = ".commit-message"

_MARKER = re.compile(rb"(<{7,}|>{7,}) ")
_FIELDS = {"?": 1, "1": 8, "u": 10}  # fields before the path, by kind of `git status` entry
_LONGEST_LINE = 65536


@dataclass
class Changes:
    problem: str = ""  # why a commit would not hold all the work
    conflicts: list[str] = field(default_factory=list)  # files with conflict markers; `problem` is set too
    pending: bool = False  # there is something that can be committed
    unstaged: list[str] = field(default_factory=list)
    repositories: list[str] = field(default_factory=list)  # embedded ones that the agent has staged


def find_changes(worktree: ManagedWorktree) -> Changes:
    if is_interrupted(worktree.repository.root, worktree.name):
        return Changes("an update of it from the target was interrupted")
    try:
        if problem := worktree.unsafe_reason() or _head_problem(worktree):
            return Changes(to_utf8(problem))
        if not os.path.lexists(worktree.path / ".git"):  # a commit would delete all that is missing
            return Changes("its folder was removed or has lost its .git, and files may be missing")
        return _read_status(worktree)
    except (GitError, OSError) as error:
        return Changes(to_utf8(error))


def commit_changes(worktree: ManagedWorktree, message: str) -> Changes:
    """Returns what remains uncommitted."""
    changes, git, given = find_changes(worktree), worktree.committing, ""
    try:
        if changes.pending or not changes.problem:
            given = _take_message(worktree, changes)
        if not (changes.pending or given):
            return changes
        # `git add` would run git inside submodules, under a config that the agent can write.
        git.update_index(changes.repositories, "--force-remove")
        git.update_index(changes.unstaged, "--add", "--remove", "--replace")
        if given or _is_merging(worktree) or git("write-tree") != git("rev-parse", "HEAD^{tree}"):
            text = given or commit_message(worktree, message)
            git("commit", "-q", "--allow-empty", "--cleanup=whitespace", "-F", "-", stdin=text)
    except (GitError, OSError) as error:
        return Changes(to_utf8(error))
    left = find_changes(worktree)
    if left.pending and not left.problem:
        left.problem = f"git still sees changes after a commit: {list_paths(left.unstaged)}"
    return left


def _take_message(worktree: ManagedWorktree, changes: Changes) -> str:
    """Reads and removes the file in which an agent without a shell gives its commit message."""
    file = worktree.root / MESSAGE_FILE
    path = str(file.relative_to(worktree.path))
    if not (file.is_file() and is_real_path(file)) or path in worktree.git.entries("ls-files"):
        return ""
    changes.unstaged = [each for each in changes.unstaged if each != path]
    text = file.read_bytes().decode("utf-8-sig", errors="replace").replace("\0", "").strip()
    file.unlink()
    return text


def populated_submodules(worktree: ManagedWorktree, index: list[str] | None = None) -> list[str]:
    entries = _index(worktree) if index is None else index
    links = (entry.partition("\t")[2] for entry in entries if entry[2:8] == GITLINK)
    return [path for path in links if (worktree.path / path).is_dir() and os.listdir(worktree.path / path)]


def submodule_fingerprint(worktree: ManagedWorktree, submodule: str) -> str:
    """Changes with any file or commit in the submodule. Does not run git."""
    files = [Path(top, name) for top, _, names in os.walk(worktree.path / submodule) for name in names]
    files += [file for name in ("config", "HEAD") for file in (worktree.git_dir / "modules").rglob(name)]
    stamps = sorted((str(file), file.lstat().st_ctime_ns) for file in files)
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()


def work_fingerprint(worktree: ManagedWorktree, *, messages: bool = False) -> str:
    """Detects whether an agent has changed its work since the merge queue sent it back.

    With `messages`, a new or reworded commit counts as a change even if the files are the same.
    """
    revision = f"refs/heads/{worktree.branch}" + ("" if messages else "^{tree}")
    digest = hashlib.sha256(worktree.repository.git("rev-parse", revision).encode())
    for path in worktree.record.conflicts:  # they stay uncommitted until all are resolved
        if (file := worktree.path / path).is_file():
            with suppress(OSError), file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def _index(worktree: ManagedWorktree) -> list[str]:
    return worktree.git.entries("ls-files", "--stage", "-v")


def _is_merging(worktree: ManagedWorktree) -> bool:
    return (worktree.git_dir / "MERGE_HEAD").exists()


def _head_problem(worktree: ManagedWorktree) -> str:
    if (operation := operation_in(worktree.git_dir)) and not _is_merging(worktree):
        return f"{operation} is in progress in it"
    if worktree.git.head_ref() != f"refs/heads/{worktree.branch}":
        return f"its HEAD has left the branch {worktree.branch}"
    if not worktree.repository.tip(worktree.branch):
        return f"its branch {worktree.branch} has been deleted"
    return ""


def _read_status(worktree: ManagedWorktree) -> Changes:
    changes = Changes(pending=_is_merging(worktree))
    embedded, touched, unmerged = [], [], []
    options = ("--porcelain=v2", "--untracked-files=all", "--ignore-submodules=dirty", "--no-renames")
    status, index = worktree.git.strict.entries("status", *options), _index(worktree)
    provided = set(worktree.record.provided)
    new = (entry[2:] for entry in status if entry[0] == "?")
    work = {path for path in new if provided.isdisjoint((path, *folders_above(path)))}
    if work:
        work -= build_output(worktree.path, work, [entry.partition("\t")[2] for entry in index])
    for entry in status:
        if (kind := entry[0]) not in _FIELDS:
            continue
        *fields, path = entry.split(" ", _FIELDS[kind])
        if kind == "?" and path not in work:
            continue
        if path.endswith("/"):
            embedded.append(path.rstrip("/"))
            continue
        if kind == "1" and fields[3] != GITLINK and GITLINK in fields[4:6]:
            embedded.append(path)
            if fields[4] == GITLINK:
                changes.repositories.append(path)
        elif kind != "1" or (fields[1][1] != "." and fields[5] != GITLINK):
            changes.unstaged.append(path)
        changes.pending = True
        touched.append(path)
        if kind == "u":
            unmerged.append(path)

    suspects = touched if _is_merging(worktree) else unmerged
    marked = {path for path in suspects if _has_markers(worktree, path, ["HEAD", "MERGE_HEAD"])}
    record = worktree.record
    marked |= {path for path in record.conflicts if _has_markers(worktree, path, record.sides)}
    if marked:
        return Changes(f"conflict markers are left in {list_paths(marked)}", sorted(map(to_utf8, marked)))

    for path in populated_submodules(worktree, index):
        recorded = worktree.record.submodules.get(path)
        is_as_set_up = recorded and recorded == submodule_fingerprint(worktree, path)
        if not is_as_set_up and not is_unchanged(worktree, path):
            embedded.append(path)
    flagged = (entry.partition("\t")[2] for entry in index if entry[0] == "S" or entry[0].islower())
    if embedded:
        listed = list_paths(embedded)
        changes.problem = f"its branch cannot hold what is in a submodule or other repository: {listed}"
    elif hidden := [path for path in flagged if os.path.lexists(worktree.path / path)]:
        changes.problem = f"git was told to ignore changes to {list_paths(hidden)}"
    return changes


def _has_markers(worktree: ManagedWorktree, path: str, sides: list[str]) -> bool:
    """Lines that look like markers are fine if a side of the merge has them too."""
    file = worktree.path / path
    if file.is_symlink() or not file.is_file():
        return False
    with file.open("rb") as stream:
        lines = iter(lambda: stream.readline(_LONGEST_LINE), b"")
        markers = {os.fsdecode(line.rstrip()) for line in lines if _MARKER.match(line)}
    for side in sides:
        if markers:
            with suppress(GitError):
                text = worktree.git("cat-file", "blob", f"{side}:{path}")
                markers -= {line.rstrip() for line in text.split("\n")}
    return bool(markers)
