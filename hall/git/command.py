"""Runs git with no hooks or prompts, and shields it from stop signals."""

import os
import re
import shutil
import signal
import subprocess
import threading
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from hall.git.job_owner import STOP_SIGNALS
from raider_worker.protocol.errors import RaiderError
from raider_worker.system.portability import PORTABLE
from raider_worker.system.processes import OWNER_VARIABLE
from raider_worker.system.processes.table import peek_exit
from raider_worker.system.repository import with_git_config

# These variables would point git at another repository, as when the Hall is started from a git hook.
LOCAL_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_GRAFT_FILE", "GIT_SHALLOW_FILE"),
    *("GIT_NAMESPACE", "GIT_CONFIG"),
)
# Git settings for every process that uses the repository concurrently.
CONCURRENT_CONFIG = {
    "gc.auto": "0",
    "maintenance.auto": "false",
    "core.filesRefLockTimeout": "10000",
    "core.packedRefsTimeout": "10000",
}
_UNATTENDED = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "",
    "core.untrackedCache": "false",
    "core.ignoreStat": "false",
    "commit.gpgSign": "false",
    "merge.verifySignatures": "false",
    "merge.autoStash": "false",
    "rerere.enabled": "false",
    "submodule.recurse": "false",
    "i18n.logOutputEncoding": "UTF-8",
    "i18n.commitEncoding": "UTF-8",
}
_DROPPED = (
    *LOCAL_VARIABLES,
    *(f"GIT_{kind}_PATHSPECS" for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE")),
    "GIT_CONFIG_PARAMETERS",  # it would outrank our settings
    OWNER_VARIABLE,  # or a new Hall would kill git halfway
)
_UNREADABLE = re.compile(
    rb"could not open directory|^(?!warning: unable to access).*: Permission denied", re.M
)
_MAX_ERROR_CHARS = 2000
_MAX_PATHS = 20
_MIN_FREE_BYTES = 1 << 20


class GitError(RaiderError):
    pass


class KilledError(GitError):
    """Git had no chance to remove its locks."""


@dataclass(frozen=True)
class Git:
    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    is_strict: bool = False
    is_plain: bool = False

    @property
    def plain(self) -> "Git":
        """Sees the user's settings for hooks and signing. Only for commands that read."""
        return replace(self, is_plain=True)

    @property
    def strict(self) -> "Git":
        """Fails where git would only warn about an unreadable file or folder."""
        return replace(self.using({"LC_ALL": "C"}), is_strict=True)

    def __call__(self, *arguments: str | Path, stdin: str = "") -> str:
        return self._run(arguments, stdin, (0,))[1]

    def query(self, *arguments: str | Path, no: Collection[int] = (1,)) -> str | None:
        """Returns None if git exits with one of the codes in `no`."""
        code, output = self._run(arguments, "", (0, *no))
        return None if code else output

    def entries(self, command: str, *arguments: str | Path) -> list[str]:
        return self(command, "-z", *arguments).split("\0")[:-1]

    def commit_at(self, revision: str) -> str | None:
        return self.query("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def head_ref(self) -> str | None:
        """Returns None for a detached HEAD."""
        return self.query("symbolic-ref", "-q", "HEAD")

    def update_index(self, paths: Collection[str], *options: str) -> None:
        if paths:
            self("update-index", *options, "-z", "--stdin", stdin=nul_joined(paths))

    def path(self, option: str) -> Path:
        found = self("rev-parse", "--path-format=absolute", option)
        if not os.path.isabs(found):
            raise GitError("worktrees need git 2.31 or later")
        return Path(os.path.realpath(found))

    def using(
        self, variables: Mapping[str, str] | None = None, settings: Mapping[str, str] | None = None
    ) -> "Git":
        variables = {**self.variables, **(variables or {})}
        settings = {**self.settings, **(settings or {})}
        return replace(self, variables=variables, settings=settings)

    def environment(self) -> dict[str, str]:
        environment = {name: value for name, value in os.environ.items() if name not in _DROPPED}
        environment |= {"GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": ":", "GIT_OPTIONAL_LOCKS": "0"}
        settings = {**CONCURRENT_CONFIG, **({} if self.is_plain else _UNATTENDED), **self.settings}
        return with_git_config({**environment, **self.variables}, settings)

    def _run(
        self, arguments: tuple[str | Path, ...], stdin: str, ok_codes: Collection[int]
    ) -> tuple[int, str]:
        # Git sets handlers of its own for signals that are ignored, but leaves blocked ones blocked.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            with subprocess.Popen(
                ["git", "-C", self.folder, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self.environment(),
                close_fds=False,  # if this process is killed, git holds our locks until it exits
                start_new_session=True,
            ) as process:
                with suppress(RuntimeError):  # no thread can be started
                    threading.Thread(target=_end_filters_if_killed, args=[process], daemon=True).start()
                output, errors = process.communicate(os.fsencode(stdin))
        except FileNotFoundError:
            raise GitError("this needs git, and there is none on PATH") from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        if (code := process.returncode) < 0:
            raise KilledError(f"git {arguments[0]} was killed by signal {-code} ({signal.strsignal(-code)})")
        if code not in ok_codes or (self.is_strict and _UNREADABLE.search(errors)):
            details = (errors or output).decode(errors="replace").strip()[-_MAX_ERROR_CHARS:]
            cause = ", and the disk is full" * is_disk_full(self.folder)  # git often leaves that out
            raise GitError(f"git {arguments[0]} failed{cause}: {details or f'exit code {code}'}")
        return code, os.fsdecode(output).removesuffix("\n")


def _end_filters_if_killed(git: subprocess.Popen[bytes]) -> None:
    """A hung filter would keep git's output open and our locks held."""
    with suppress(OSError):
        # The portable path must reap git to learn how it ended, but it signals the group at once.
        ending = (git.pid, git.wait()) if PORTABLE else peek_exit(git.pid, wait=True)
        if ending and ending[1] < 0:
            os.killpg(git.pid, signal.SIGKILL)


def is_disk_full(folder: Path) -> bool:
    with suppress(OSError):
        space = shutil.disk_usage(folder)
        return space.free < _MIN_FREE_BYTES < space.total  # some file systems report no sizes
    return False


def nul_joined(lines: Iterable[str]) -> str:
    return "".join(f"{line}\0" for line in lines)


def to_utf8(text: object) -> str:
    """Escapes the bytes of a file name that are not valid UTF-8."""
    return os.fsencode(str(text)).decode(errors="backslashreplace")


def list_paths(paths: Iterable[str]) -> str:
    every = sorted(set(paths))
    more = f" and {len(every) - _MAX_PATHS} more" if len(every) > _MAX_PATHS else ""
    return to_utf8(", ".join(every[:_MAX_PATHS]) + more)


def folders_above(path: str) -> list[str]:
    """Lists them from the top down, each with a trailing slash."""
    return [path[: at + 1] for at, letter in enumerate(path[:-1]) if letter == "/"]


def folders_of(paths: Iterable[str]) -> set[str]:
    """All the folders above any of them."""
    parents = {path[: path.rfind("/", 0, -1) + 1] for path in paths}
    return {above for parent in parents for above in folders_above(f"{parent}.")}
