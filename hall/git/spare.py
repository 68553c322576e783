"""Keeps a scratch worktree's files for the next one, which then writes only those that differ.

A spare is a folder that git does not know. Nothing in it is trusted: a file is reused only if the checkout
wrote it and its ctime, which no command can set, shows that nothing has touched it since.
"""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from hall.git.checkout_files import changed_paths
from hall.git.command import Git, folders_of, is_disk_full
from hall.git.layout import scratch_folder
from hall.git.removal import discard, empty_trash, sweep
from hall.git.repository import BusyError, Repository, locked
from hall.git.setup_output import SetupOutput
from raider_worker.protocol.errors import RaiderError

_PREFIX = "spare_"
_PATTERN = f"{_PREFIX}merge_{'[0-9a-f]' * 8}_*"  # exact, since the folder may be a link
_LARGE_INDEX = 50_000  # bytes, or about 500 files. Fewer are written faster than they are compared


class _Checkout(msgspec.Struct):
    commit: str
    rules: str  # a digest of what else decides how git writes a file
    finished: int  # on the file system's clock


class Spare:
    def __init__(self, repository: Repository, name: str) -> None:
        """The caller holds the lock of the scratch worktree `name`."""
        self._repository = repository
        self.folder = scratch_folder(repository.root) / (_PREFIX + name)
        self._files, self._index, self._state = (self.folder / each for each in ("files", "index", "state"))
        self._checkout: _Checkout | None = None
        self.setup = SetupOutput(repository.root, self.folder / "setup")

    def check_out(self, git: Git, git_dir: Path) -> None:
        """Fills a worktree that has just been registered."""
        # Only its inode shows that a file has moved with its folder.
        git = git.using(settings={"core.splitIndex": "false", "core.checkStat": "default"})
        rules = ""
        if os.path.lexists(self._files):
            try:
                self._reuse(git, git_dir, rules := self._rules(git, git_dir))
            except (RaiderError, OSError, ValueError):
                (git_dir / "index").unlink(missing_ok=True)
            discard(self._repository.root, self._files)
        check_out(git)
        if is_large(git_dir):
            self.folder.mkdir(exist_ok=True)
            shutil.copyfile(git_dir / "index", self._index)
            commit, rules = git("rev-parse", "HEAD"), rules or self._rules(git, git_dir)
            self._checkout = _Checkout(commit, rules, next_tick(self._state))

    def keep(self, top: Path) -> None:
        """Takes the files of a worktree that is about to be removed."""
        checkout, self._checkout = self._checkout, None
        if top.is_symlink() or is_disk_full(self._repository.root):
            return
        with suppress(RaiderError, OSError):
            self.setup.keep(top)
        if checkout:
            with suppress(OSError):
                self._state.write_bytes(msgspec.json.encode(checkout))
                top.rename(self._files)

    def _reuse(self, git: Git, git_dir: Path, rules: str) -> None:
        old, mode = msgspec.json.decode(self._state.read_bytes(), type=_Checkout), git.folder.stat().st_mode
        if (
            old.rules != rules
            or self._files.lstat().st_mode != mode
            or any(path.endswith(".gitattributes") for path in changed_paths(git, old.commit, "HEAD"))
        ):
            return
        shutil.copyfile(self._index, git_dir / "index")
        files = set(git.entries("ls-files", ":(attr:!filter)"))  # a filter's output may depend on anything
        folders = folders_of(files)

        def is_untouched(path: str, found: os.stat_result) -> bool:
            if path in files:
                return found.st_ctime_ns < old.finished
            return path in folders and found.st_mode == mode

        sweep(self._repository.root, self._files, is_untouched)
        (git.folder / ".git").rename(self._files / ".git")
        self._files.replace(git.folder)

    def _rules(self, git: Git, git_dir: Path) -> str:
        repository = self._repository
        attributes = repository.common_dir / "info/attributes", repository.user_file("attributes")
        files = (*attributes, git_dir / "info/sparse-checkout")
        rules = [git("config", "--list"), *(file.is_file() and file.read_bytes() for file in files)]
        return hashlib.sha256(ascii(rules).encode()).hexdigest()


def check_out(git: Git) -> None:
    """On every core, unless the user has chosen a number, as one would for a spinning disk."""
    workers = git.query("config", "checkout.workers") or "0"
    git.using(settings={"checkout.workers": workers})("reset", "-q", "--hard")


def is_large(git_dir: Path) -> bool:
    return (index := git_dir / "index").is_file() and index.stat().st_size > _LARGE_INDEX


def next_tick(file: Path) -> int:
    """Returns a ctime that is later than every change so far, and no later than any to come."""
    file.touch()  # the file system's clock is coarser than the process's
    before = file.stat().st_ctime_ns
    while file.stat().st_ctime_ns == before:
        file.touch()
    return file.stat().st_ctime_ns


def tidy(root: Path, keep_spares: bool = False) -> None:
    """Empties the trash, and removes the spares that no job is using. A later call retries a failure."""
    with suppress(RaiderError, OSError):
        for folder in [] if keep_spares else scratch_folder(root).glob(_PATTERN):
            with suppress(BusyError), locked(root, folder.name.removeprefix(_PREFIX), None):
                discard(root, folder)
        empty_trash(root)
