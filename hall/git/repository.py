"""The repository that a workspace is in, and the locks that jobs and `hall worktrees` take on it."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from hall.git.command import Git, GitError
from hall.git.job_owner import POLL, JobOwner
from hall.protocol.git_jobs import branch_of
from raider_worker.protocol.errors import RaiderError
from raider_worker.system.state_folders import make_folder, private_folder, private_opener
from raider_worker.system.state_paths import HALL, RECORDS

_FALLBACK = {"name": "Raider Hall", "email": "raider-hall@localhost"}
_OPERATIONS = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "sequencer": "a cherry-pick or revert",
    "BISECT_LOG": "a bisection",
    "MERGE_HEAD": "a merge",
}


class Workspace:
    """What a job needs to run a command. It may be in no repository."""

    def __init__(self, root: Path, owner: JobOwner | None = None) -> None:
        self.root = Path(os.path.realpath(root))
        self.owner = owner or JobOwner()


class Repository(Workspace):
    def __init__(self, root: Path, owner: JobOwner | None = None) -> None:
        super().__init__(root, owner)
        self.checkout = Git(self.root).path("--show-toplevel")
        self.git = Git(self.checkout)
        self.common_dir = self.git.path("--git-common-dir")
        if not self.root.is_relative_to(self.checkout):
            raise GitError(f"{self.root} lies outside its repository's checkout, {self.checkout}")
        self.subfolder = self.root.relative_to(self.checkout)

    def lock(self, name: str) -> AbstractContextManager[None]:
        return locked(self.root, name, self.owner)

    def registry_lock(self) -> AbstractContextManager[None]:
        """Git fails on a worktree that is half registered, so one job at a time reads or changes the list."""
        return locked(self.root, ".registry", JobOwner())

    def tip(self, branch: str | None) -> str | None:
        return self.git.commit_at(f"refs/heads/{branch}") if branch else None

    def head_of(self, parent: str | None, target: str | None) -> str | None:
        """Returns the head of the worktree `parent` or its branch, or else of the user's checkout."""
        if parent is None:
            return self.git.commit_at("HEAD")
        head = self.git.commit_at(f"worktrees/{parent}/HEAD") or self.tip(branch_of(parent))
        return head or self.tip(target) or self.git.commit_at("HEAD")

    def count(self, commit: str, *beyond: str | None) -> int:
        """Counts the commits reachable from `commit` but from none of `beyond`."""
        if commit in beyond:
            return 0
        return int(self.git("rev-list", "--count", commit, "--not", *filter(None, beyond), "--"))

    def checkout_of(self, branch: str) -> Path | None:
        ref = f"refs/heads/{branch}"
        if self.git.head_ref() == ref:
            return self.checkout
        with self.registry_lock():
            found = self.git("for-each-ref", "--format=%(worktreepath)", ref)
        return Path(os.path.realpath(found)) if found else None

    def delete_branch(self, branch: str, tip: str) -> bool:
        if self.checkout_of(branch):
            return False
        self.git("update-ref", "--no-deref", "-d", f"refs/heads/{branch}", tip)
        return True

    def user_file(self, name: Literal["ignore", "attributes"]) -> Path:
        """The user's patterns for all repositories."""
        key = "core.excludesFile" if name == "ignore" else "core.attributesFile"
        if (own := self.git.query("config", "--path", key)) is not None:
            return self.checkout / own
        return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", name)

    @cached_property
    def identity(self) -> dict[str, str]:
        """The author and committer variables that git lacks to make a commit."""
        variables = {}
        for role in ("AUTHOR", "COMMITTER"):
            try:
                self.git("var", f"GIT_{role}_IDENT")
            except GitError:
                for part, fallback in _FALLBACK.items():
                    name = f"GIT_{role}_{part.upper()}"
                    configured = os.environ.get(name) or self.git.query("config", f"user.{part}")
                    variables[name] = configured or fallback
        return variables

    @cached_property
    def user(self) -> dict[str, str]:
        """Who commits in the user's checkout, as variables. An `includeIf` may not apply to a worktree."""
        variables: dict[str, str] = {}
        for role in ("AUTHOR", "COMMITTER"):
            name, _, rest = self.git.using(self.identity)("var", f"GIT_{role}_IDENT").partition(" <")
            variables |= {f"GIT_{role}_NAME": name, f"GIT_{role}_EMAIL": rest.partition(">")[0]}
        return variables


def operation_in(git_dir: Path) -> str | None:
    """Names the unfinished merge, rebase or similar in a checkout."""
    return next((words for file, words in _OPERATIONS.items() if os.path.lexists(git_dir / file)), None)


class BusyError(RaiderError):
    pass


@contextmanager
def locked(root: Path, name: str, waiting: JobOwner | None) -> Iterator[None]:
    """Waits until `waiting` asks to stop. With None, raises BusyError instead of waiting."""
    with suppress(OSError):  # a rollback needs its lock on a full disk too
        private_folder(root / HALL)
    file = make_folder(root, RECORDS) / f"{name}.lock"
    while (lock := _take(file)) is None:
        if waiting is None:
            raise BusyError("a Hall is working on it")
        waiting.raise_if_stopped()
        time.sleep(POLL)
    try:
        yield
    finally:
        file.unlink(missing_ok=True)
        os.close(lock)


def _take(file: Path) -> int | None:
    lock = private_opener(str(file), os.O_RDWR | os.O_CREAT)
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(lock), file.stat()):  # its last holder removes it
            os.set_inheritable(lock, True)
            return lock
    os.close(lock)
    return None
