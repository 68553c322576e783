"""Moves a branch together with its checkout, completely or not at all.

Git updates a checkout in place, so a full disk, a failing filter or a kill leaves truncated files, with
nothing to tell them from someone's edits. A move has these steps instead:

1. Git writes the new files into a folder of ours. This takes the time and the space, and runs the filters.
2. Under the checkout's index.lock, the old files are backed up, and a digest of both versions is recorded.
3. The new files are renamed into place, and then the new index.
4. The branch is updated. From here on the move has happened.

`Move.finalize` ends every move, in the job that began it or in a later one. Before step 4 it renames the
backups into place again, but only over files that are still exactly as the move wrote them.
"""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hall.git import checkout_files
from hall.git.command import Git, list_paths, nul_joined, to_utf8
from hall.git.git_locks import IndexLock, RefLocks, wait_for
from hall.git.layout import records_folder
from hall.git.removal import delete
from hall.git.repository import BusyError, Repository, locked
from hall.git.worktree import ManagedWorktree, read_text, write_atomic
from hall.protocol.git_jobs import RecoveryJob, RecoveryResult
from raider_worker.protocol.errors import RaiderError

TARGET = "_target"  # names the target's move; others are named after worktrees, which have no underscore
_PREFIX = "move_"


class MoveError(RaiderError):
    pass


@dataclass
class Intent:
    branch: str
    old: str
    new: str  # a commit, or with `merging` the tree that has the conflict markers
    merging: str = ""  # the other side of a merge with conflicts. Step 4 then writes MERGE_HEAD instead
    unmerged: list[str] = field(default_factory=list)  # the index entries of those conflicts
    work_tree: str = ""  # empty if no checkout has the branch. Both are relative to the common directory,
    git_dir: str = ""  # so that they hold in a repository that has been moved or copied
    files: list[tuple[str, str, str]] = field(default_factory=list)  # a path, its old and its new digest
    index: str = ""  # the new index's digest; empty until files may have been replaced


def interrupted_moves(root: Path) -> list[str]:
    folders = records_folder(root).glob(f"{_PREFIX}*")
    return sorted(folder.name.removeprefix(_PREFIX) for folder in folders if folder.is_dir())


def is_interrupted(root: Path, name: str) -> bool:
    return (_folder_of(root, name) / "intent").exists()


def _folder_of(root: Path, name: str) -> Path:
    return records_folder(root) / (_PREFIX + name)


def move(
    repository: Repository,
    name: str,
    git: Git | None,
    intent: Intent,
    reason: str,
    verify: Callable[[], object],
) -> None:
    """`git` is the checkout's. `verify` raises if the move would now overwrite someone's work there."""
    if git:
        paths = (git.folder, git.path("--git-dir"))
        intent.work_tree, intent.git_dir = (os.path.relpath(each, repository.common_dir) for each in paths)
    with repository.lock(_PREFIX + name):
        _recover(repository, name)
        current = Move(repository, name, intent)
        try:
            current.perform(reason, verify)
        except (RaiderError, OSError) as error:
            try:
                outcome = current.finalize()
            except MoveError as second:
                outcome = str(second)
            if not current.is_done():
                raise MoveError(to_utf8(f"{error}\n{outcome}")) from None
        else:
            with suppress(MoveError):  # only cleanup is left, and the next job does it
                current.finalize()


def recover(repository: Repository, name: str, *, wait: bool = True) -> str:
    """Completes or rolls back an interrupted move, if there is one, and describes the result."""
    if _folder_of(repository.root, name).exists():
        with suppress(BusyError), locked(repository.root, _PREFIX + name, repository.owner if wait else None):
            return _recover(repository, name)
    return ""


def recover_all(repository: Repository, job: RecoveryJob) -> RecoveryResult:
    """Skips moves that a running job still owns."""
    notes = []
    for name in interrupted_moves(repository.root):
        try:
            notes.append(recover(repository, name, wait=False))
        except (RaiderError, OSError) as error:
            notes.append(to_utf8(error))
    return RecoveryResult([*filter(None, notes)], _branch_contains(repository, job.target, job.commit))


def _branch_contains(repository: Repository, branch: str | None, commit: str) -> bool:
    tip = repository.tip(branch)
    return bool(tip and commit and repository.git.commit_at(commit)) and not repository.count(commit, tip)


def _recover(repository: Repository, name: str) -> str:
    folder = _folder_of(repository.root, name)
    if not is_interrupted(repository.root, name):
        delete(folder)
        return ""
    current = Move(repository, name, Intent(**json.loads((folder / "intent").read_bytes())))
    if not current.git_dir.exists() or not current.top.exists():
        delete(folder)
        return ""
    if name != TARGET and (problem := ManagedWorktree(repository, name).unsafe_reason()):
        raise MoveError(f"an interrupted update of {current.top} cannot be rolled back: {problem}")
    return f"An update of {current.intent.branch} was interrupted. {current.finalize()}"


class Move:
    def __init__(self, repository: Repository, name: str, intent: Intent) -> None:
        self.repository = repository
        self.intent = intent
        self.top = Path(os.path.normpath(repository.common_dir / intent.work_tree))
        self.git_dir = Path(os.path.normpath(repository.common_dir / intent.git_dir))
        paths = {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.top)}
        self._git = Git(self.top, paths) if intent.work_tree else repository.git
        self._ref = f"refs/heads/{intent.branch}"
        self._folder = _folder_of(repository.root, name)
        self._staged, self._backups = self._folder / "new", self._folder / "old"
        self._new_index = self._folder / "index"
        self._index = self.git_dir / "index"
        signature = f"Raider Hall is moving {intent.branch} to {intent.new}; `hall start` unlocks this."
        self._lock = IndexLock(self.git_dir / "index.lock", signature)
        contents = {repository.common_dir / f"{self._ref}.lock": intent.new}
        if intent.work_tree:
            contents |= {self.git_dir / "HEAD.lock": "", self.git_dir / "ORIG_HEAD.lock": intent.old}
        self._ref_locks = RefLocks(contents, self._folder / "updating-ref")

    def perform(self, reason: str, verify: Callable[[], object]) -> None:
        intent = self.intent
        self._backups.mkdir(parents=True)
        self._save()
        if intent.work_tree:
            self._update_checkout(verify)
        if intent.merging:
            write_atomic(self.git_dir / "MERGE_MSG", f"{reason}\n")
            write_atomic(self.git_dir / "MERGE_HEAD", f"{intent.merging}\n")
            return
        updates = f"update {self._ref} {intent.new} {intent.old}\n"
        updates += f"update ORIG_HEAD {intent.old}\n" if intent.work_tree else ""
        with self._ref_locks.marked():
            self._git(
                "update-ref", "--create-reflog", "-m", reason.partition("\n")[0], "--stdin", stdin=updates
            )

    def is_done(self) -> bool:
        if self.intent.merging:
            return read_text(self.git_dir / "MERGE_HEAD") == self.intent.merging
        return _branch_contains(self.repository, self.intent.branch, self.intent.new)

    def finalize(self) -> str:
        """Rolls back an unfinished move, cleans up, and describes the result. A failure can be retried."""
        intent, is_done = self.intent, False
        try:
            is_done = self.is_done()
            self._ref_locks.remove_stale()
            edited = [] if is_done or not intent.index else self._roll_back()
            if intent.index:
                self._clean_up(is_done)
            self._lock.release()
            (self._folder / "intent").unlink(missing_ok=True)
            delete(self._folder)
        except (RaiderError, OSError) as error:
            problem = (
                f"{self.top} may be half updated, so do not commit there yet. Rolling it back failed"
                if intent.index and not is_done
                else "Cleaning up after it failed"
            )
            advice = (
                "Fix that; `hall merge` and the next start of a Hall try again. "
                f"If you have repaired it by hand, delete {self._folder}."
            )
            raise MoveError(to_utf8(f"{problem}: {error}\n{advice}")) from None
        if is_done:
            return "It is complete now."
        if edited:
            files = list_paths(edited)
            return f"It is rolled back in {to_utf8(self.top)}, except for files edited since: {files}."
        return "It is rolled back." if intent.index else "No file was changed."

    def _update_checkout(self, verify: Callable[[], object]) -> None:
        intent, top = self.intent, self.top
        changes = checkout_files.changed_paths(self._git, intent.old, intent.new)
        shutil.copy2(self._index, self._new_index)
        checkout_files.stage(self._git, self._new_index, intent.old, intent.new, changes, self._staged)
        files = self._digests(changes)

        wait_for(self._ref_locks.contents)
        self._lock.take()
        if self._git.head_ref() != self._ref or self.repository.tip(intent.branch) != intent.old:
            raise MoveError(f"HEAD has moved in {top}")
        verify()
        self._prepare_index(changes)
        checkout_files.back_up(self._index, self._backups / "index")
        for number, (path, old, _) in enumerate(files):
            if old:
                checkout_files.back_up(top / path, self._backups / str(number))
        intent.files, intent.index = files, checkout_files.digest(self._folder, "index")
        self._save()

        for path, old, new in files:
            if checkout_files.digest(top, path) != old:
                raise MoveError(f"{top / path} was edited during the merge")
            checkout_files.replace(self._staged / path if new else None, top / path)
        checkout_files.replace(self._new_index, self._index)

    def _digests(self, changes: dict[str, str]) -> list[tuple[str, str, str]]:
        """Each path's old and new digest. Removals come first, including files that block a new one."""
        new = {path: checkout_files.digest(self._staged, path) for path in changes}
        added = [path for path, kind in changes.items() if kind == "A" and new[path]]
        new = {each: "" for path in added for each in checkout_files.blocking_files(self.top, path)} | new
        files = ((path, checkout_files.digest(self.top, path), digest) for path, digest in new.items())
        return sorted((file for file in files if file[1] != file[2]), key=lambda file: bool(file[2]))

    def _prepare_index(self, changes: dict[str, str]) -> None:
        git = self._copy_index()
        _refresh(git)
        git("read-tree", "-m", self.intent.old, self.intent.new)  # it refuses edits that `git status` hides
        kept = (path for path, kind in changes.items() if kind != "D")
        sparse = [path for path in kept if not os.path.lexists(self._staged / path)]
        git.update_index(sparse, "--skip-worktree")
        if unmerged := self.intent.unmerged:
            git.update_index([entry.partition("\t")[2] for entry in unmerged], "--force-remove")
            git("update-index", "-z", "--index-info", stdin=nul_joined(unmerged))

    def _roll_back(self) -> list[str]:
        """Keeps committed files and those edited since the move. Returns the latter."""
        intent, top, edited = self.intent, self.top, []
        self._lock.take()  # git may have told someone to remove it
        committed = checkout_files.changed_paths(self._git, intent.old, "HEAD")
        for number, (path, old, new) in reversed(list(enumerate(intent.files))):
            checkout_files.remove_temporary(top / path)
            if path in committed or (now := checkout_files.digest(top, path)) == old:
                continue
            if now == new and (new or not checkout_files.blocking_files(top, path)):
                checkout_files.replace(self._backups / str(number) if old else None, top / path)
            else:
                edited.append(path)
        checkout_files.remove_temporary(self._index)
        if not committed and checkout_files.digest(self.git_dir, "index") == intent.index:
            if (backup := self._backups / "index").exists():
                checkout_files.replace(backup, self._index)
        elif paths := self._staged_by_move() - committed.keys():
            git = self._copy_index().using({"GIT_LITERAL_PATHSPECS": "1"})
            git("reset", "-q", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=nul_joined(paths))
            checkout_files.replace(self._new_index, self._index)
        if intent.merging:
            (self.git_dir / "MERGE_MSG").unlink(missing_ok=True)
        return edited

    def _staged_by_move(self) -> set[str]:
        """The paths for which the index has the new version, or a conflict."""
        intent = self.intent
        options = ("--cached", "--name-only", "--diff-filter=u")
        others = self._git.entries("diff-index", *options, intent.new, "--")
        return checkout_files.changed_paths(self._git, intent.old, intent.new).keys() - others

    def _clean_up(self, is_done: bool) -> None:
        """Best effort: nobody's work depends on it."""
        intent = self.intent
        with suppress(RaiderError, OSError):
            for path, kind in checkout_files.changed_paths(self._git, intent.old, intent.new).items():
                if kind == ("D" if is_done else "A"):
                    checkout_files.remove_empty_folders(self.top, path)
                elif is_done and (staged := self._staged / path).is_dir() and not staged.is_symlink():
                    (self.top / path).mkdir(parents=True, exist_ok=True)  # for a submodule
            if self._lock.is_ours:
                _refresh(self._copy_index())
                checkout_files.replace(self._new_index, self._index)

    def _copy_index(self) -> Git:
        """Git needs a copy, since we hold the lock. The copy must keep the original's mtime."""
        for stale in (self._new_index, self._folder / "index.lock"):
            stale.unlink(missing_ok=True)
        shutil.copy2(self._index, self._new_index)
        return self._git.using({"GIT_INDEX_FILE": str(self._new_index)})

    def _save(self) -> None:
        write_atomic(self._folder / "intent", json.dumps(asdict(self.intent)))


def _refresh(git: Git) -> None:
    git("update-index", "-q", "--ignore-submodules", "--refresh")
