"""A worktree that the Hall manages: its folder, its git registration and its record."""

import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import TypedDict

from hall.git import checkout_files, ports
from hall.git.command import Git, GitError, nul_joined
from hall.git.layout import records_folder, scratch_folder, worktree_path
from hall.git.removal import delete, discard
from hall.git.repository import BusyError, Repository, locked
from hall.git.spare import Spare, check_out, is_large
from hall.protocol.git_jobs import branch_of
from raider_worker.protocol.errors import RaiderError

BYTECODE = "__pycache__"  # Python creates it unasked, so it is never work, even without a .gitignore

_HARMLESS = ("core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse")
_SCRATCH_PREFIX = "merge_"  # no agent's worktree has an underscore


class Gap(TypedDict):
    """A copied dependency or generated file that does not match the commit, until one of `paths` changes."""

    message: str
    refuses: bool  # True invalidates any check; False only explains a failure
    paths: dict[str, int]  # each with its ctime


@dataclass
class WorktreeRecord:
    disposable: bool = False  # it is being made or removed, so nothing in it is anyone's work
    provided: list[str] = field(default_factory=list)  # copied or set up; a folder ends in a slash
    submodules: dict[str, str] = field(default_factory=dict)  # fingerprints of those that were set up
    detour: str = ""  # the commit that it started from, if the user's checkout had left the target
    settings: str = ""  # its own git config at creation
    conflicts: list[str] = field(default_factory=list)  # of the last merge into it
    sides: list[str] = field(default_factory=list)  # the commits of that merge
    checked_out: dict[str, str] = field(default_factory=dict)  # the commits of supplied submodules
    environments: dict[str, str] = field(default_factory=dict)  # our layer on each of the user's Pythons
    python: str = ""  # the environment that comes first on PATH
    cargo_output: str = ""  # replaces a target folder that the user's builds share
    gaps: list[Gap] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the agent
    started: int = 0  # an ignored file that has changed since this time is the agent's


class ManagedWorktree:
    """Git gets explicit paths to this worktree, since an agent can rewrite the `.git` file."""

    def __init__(self, repository: Repository, name: str, path: Path | None = None) -> None:
        self.repository = repository
        self.name = name
        self.branch = branch_of(name)
        self.path = Path(os.path.realpath((path or worktree_path(repository.root, name)).parent)) / name
        self.root = self.path / repository.subfolder
        self.git_dir = repository.common_dir / "worktrees" / name
        self.git = Git(self.path, {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.path)})
        self.spare: Spare | None = None
        self._file = records_folder(repository.root) / f"{name}.json"
        try:
            self.record = WorktreeRecord(**json.loads(self._file.read_bytes()))
        except (FileNotFoundError, ValueError):
            self.record = WorktreeRecord()

    @property
    def exists(self) -> bool:
        return os.path.lexists(self.path) and not self.record.disposable

    @property
    def committing(self) -> Git:
        return self.git.using(self.repository.user)

    def save(self) -> None:
        write_atomic(self._file, json.dumps(asdict(self.record)))

    def claim_ports(self) -> dict[str, str]:
        """The variables for its ports and its temporary folder, which it keeps until it is removed."""
        if not self._file.exists():
            self.save()
        return ports.claim(self._file, delete)

    def create(self, *start: str) -> None:
        """The worktree stays disposable until the caller clears that flag."""
        self.remove()
        self.record = WorktreeRecord(disposable=True)
        self.save()
        self._register(self.path, *start)
        if self.spare:
            self.spare.check_out(self.git, self.git_dir)
        else:
            check_out(self.git)

    def repair(self) -> None:
        """Reconnects it to the repository after a move or `git worktree prune`, keeping its files."""
        if self.path.is_symlink() or not self.path.is_dir():
            raise RaiderError(f"{self.path} is not a folder")
        if self.git_dir.exists() and not self._is_registered():
            raise RaiderError(f"{self.git_dir} belongs to another worktree")
        if not self.git_dir.exists():
            stand_in = self._file.parent / self.name
            delete(stand_in)
            self._register(stand_in, self.branch)
            delete(stand_in)
            self.git("reset", "-q")
        write_atomic(self.git_dir / "gitdir", f"{self.path}/.git\n")
        link = self.path / ".git"
        if not os.path.lexists(link):  # the folder was removed, and a late write may have made it again
            self._restore_missing()
        if not link.is_dir() and read_text(link) != f"gitdir: {self.git_dir}":
            write_atomic(link, f"gitdir: {self.git_dir}\n")

    def remove(self) -> None:
        if os.path.lexists(self.path):
            if not self.record.disposable:  # saving needs space, which removing may be about to free
                self.record = WorktreeRecord(disposable=True)
                self.save()
            if self.spare:
                self.spare.keep(self.path)
            if self.repository.owner.is_hall and is_large(self.git_dir):
                discard(self.repository.root, self.path)
            delete(self.path)
        if self._is_registered():
            with self.repository.registry_lock():
                (self.git_dir / "gitdir").unlink(missing_ok=True)  # from here on git ignores it
                delete(self.git_dir)
        if self._file.exists():
            ports.release(self._file, delete)
        self._file.unlink(missing_ok=True)
        self.record = WorktreeRecord()

    def unsafe_reason(self) -> str:
        """Returns why git must not be run here, or ""."""
        if self.path.is_symlink() or not self.path.is_dir() or not self._is_registered():
            return "git does not know it as a worktree"
        files = [*self.git_dir.iterdir(), self.git_dir / "logs/HEAD"]
        if (
            any(file.is_symlink() for file in files)
            or os.path.realpath(self.git_dir / read_text(self.git_dir / "commondir"))
            != str(self.repository.common_dir)
            or self._settings() != self.record.settings
        ):
            return f"git's own files for it were changed, in {self.git_dir}"
        if (self.path / ".git").is_dir():
            return "it has become a repository of its own"
        return ""

    def change_times(self, paths: Iterable[str]) -> dict[str, int]:
        files = ((path, self.path / path) for path in paths)
        return {path: file.lstat().st_ctime_ns if os.path.lexists(file) else 0 for path, file in files}

    def open_gaps(self, *, refusing: bool) -> str:
        """A command closes a gap by changing one of its paths, such as by building or installing."""
        gaps = (gap for gap in self.record.gaps if gap["refuses"] == refusing)
        return " ".join(gap["message"] for gap in gaps if gap["paths"] == self.change_times(gap["paths"]))

    def _restore_missing(self) -> None:
        """Stages the files first, so that a full disk or a kill leaves none truncated."""
        missing = self.git.entries("ls-files", "--deleted", "--deduplicate")
        delete(staging := self._file.parent / self.name)
        self.git("checkout-index", f"--prefix={staging}/", "-z", "--stdin", stdin=nul_joined(missing))
        for path in missing:
            if checkout_files.digest(staging, path):
                checkout_files.replace(staging / path, self.path / path)
            elif is_real_path(self.path / path):  # a submodule
                (self.path / path).mkdir(parents=True, exist_ok=True)
        delete(staging)

    def _register(self, path: Path, *start: str) -> None:
        path.parent.mkdir(exist_ok=True)
        with self.repository.registry_lock():
            if self.git_dir.exists():
                raise GitError(f"the worktree {self.name} has been moved; see `git worktree list`")
            self.repository.git("worktree", "add", "-q", "--no-checkout", path, *start)
        self.record.settings = self._settings()
        self.save()
        # git-crypt looks for its keys in the worktree's own git folder. A link lets the user lock them.
        if (keys := self.repository.git.path("--git-dir") / "git-crypt/keys").is_dir():
            (self.git_dir / "git-crypt").mkdir()
            (self.git_dir / "git-crypt/keys").symlink_to(os.path.relpath(keys, self.git_dir / "git-crypt"))

    def _is_registered(self) -> bool:
        """Whether git knows this worktree. The whole workspace may have moved, but not the worktree alone."""
        registered = read_text(self.git_dir / "gitdir")
        state = self.path.parent.parent.name
        is_ours = Path(registered).parts[-4::2] == (state, self.name)  # STATE/*/NAME/.git
        return self.git_dir.is_dir() and (not registered or is_ours)

    def _settings(self) -> str:
        if not (file := self.git_dir / "config.worktree").exists():
            return ""
        entries = self.repository.git.entries("config", "--file", file, "--list")
        return "\0".join(entry for entry in entries if entry.partition("\n")[0] not in _HARMLESS)


def is_real_path(path: Path) -> bool:
    """A committed symlink could lead anywhere."""
    return os.path.realpath(path) == str(path)


def read_text(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).removesuffix("\n") if file.is_file() else ""


def write_atomic(file: Path, text: str) -> None:
    """Never writes through a symlink."""
    temporary = file.with_name(f"{file.name}.new")
    temporary.unlink(missing_ok=True)
    with temporary.open("xb") as stream:
        stream.write(os.fsencode(text))
    temporary.replace(file)


@contextmanager
def scratch_at(repository: Repository, commit: str) -> Iterator[ManagedWorktree]:
    """A worktree with exactly the files of `commit`, in which a merge is made and checked."""
    with _free_scratch(repository) as scratch:
        if repository.owner.is_hall:
            scratch.spare = Spare(repository, scratch.name)
        try:
            scratch.create("--detach", commit)
            yield scratch
        finally:
            with suppress(RaiderError, OSError):  # the merge's outcome matters more
                scratch.remove()


def clear_stale_scratch(repository: Repository) -> None:
    names = {file.stem for file in records_folder(repository.root).glob(f"{_SCRATCH_PREFIX}*.json")}
    names |= {folder.name for folder in scratch_folder(repository.root).glob(f"{_SCRATCH_PREFIX}*")}
    for name in names:
        with suppress(RaiderError, OSError), locked(repository.root, name, None):
            _scratch(repository, name).remove()


@contextmanager
def _free_scratch(repository: Repository) -> Iterator[ManagedWorktree]:
    """Locks the lowest number that is free, so that a spare is used again at the same path."""
    workspace = zlib.crc32(bytes(repository.root))  # all workspaces of a repository share git's names
    with ExitStack() as stack:
        for number in count(1):
            name = f"{_SCRATCH_PREFIX}{workspace:08x}_{number}"
            with suppress(BusyError):
                stack.enter_context(locked(repository.root, name, None))
                with suppress(RaiderError):  # a check may have left what cannot be deleted
                    (scratch := _scratch(repository, name)).remove()
                    break
        yield scratch


def _scratch(repository: Repository, name: str) -> ManagedWorktree:
    return ManagedWorktree(repository, name, scratch_folder(repository.root) / name)
