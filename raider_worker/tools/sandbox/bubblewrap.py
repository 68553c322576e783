"""Runs commands under bubblewrap."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM
from typing import ClassVar, NamedTuple

import anyio

from raider_worker.permissions.paths import path_context
from raider_worker.permissions.readings import restricted_patterns
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.policy import Rule
from raider_worker.protocol.settings import Sandbox
from raider_worker.protocol.worktree import Worktree
from raider_worker.system.frozen.globs import FrozenGlobs
from raider_worker.system.portability import PORTABLE, PORTABLE_VARIABLE
from raider_worker.system.processes import Child
from raider_worker.system.processes.children import POLL
from raider_worker.system.processes.table import look_up, snapshot
from raider_worker.system.processes.termination import KILL_TIMEOUT
from raider_worker.system.repository import with_git_config
from raider_worker.system.worktree_bounds import own_directories
from raider_worker.tools.sandbox import commits as git
from raider_worker.tools.sandbox.denied_paths import MAX_DENIED, PathFinder, expand
from raider_worker.tools.sandbox.mounts import (
    ChosenPaths,
    Mounts,
    ProgramPaths,
    crosses_writable_link,
    find_program,
    find_repositories,
    plan_mounts,
    real_path,
    reserve_folders,
)
from raider_worker.tools.sandbox.temp_folder import TMP, PrivateTemp

CHECK_TIMEOUT = 30
MAX_FROZEN = 100  # each is a mount; the Hall's verdict covers the rest

_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent")
_NOT_LINUX = "it needs Linux; use a Linux container or virtual machine"


class Launch(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]
    descriptors: list[int]  # for bwrap to inherit; it closes them before the command starts


class Bubblewrap:
    """One agent's sandbox. Each command gets namespaces of its own; they share a /tmp until `close`."""

    PARKED: ClassVar[tuple[str, ...]] = ("_frozen_paths", "_repositories")

    def __init__(
        self,
        root: Path,
        sandbox: Sandbox,
        directories: Sequence[str] = (),
        workspace: Path | None = None,
        *,
        visible: Sequence[Path] = (),
        worktree: Worktree | None = None,
        read_only: bool = False,
    ) -> None:
        """`visible` folders can be read even where they lie in a hidden one. `worktree` holds `root`.

        With `read_only`, commands cannot write `root` or the checkout that holds it.
        """
        self.libraries: list[Path] = []  # writable too, though they may lie in a protected folder
        self.deny_rules: Callable[[], Sequence[Rule]] = tuple
        self.frozen: Sequence[str] = ()  # globs
        self._root = real_path(root)
        self._sandbox = sandbox
        self._directories = [Path(os.path.normpath(self._root / folder)) for folder in directories]
        self._workspace = real_path(workspace or root)
        self._visible = [real_path(folder) for folder in visible]
        self._worktree = worktree
        self._read_only = read_only
        self._forbidden: list[Path] = []  # the files that the last command must not leave behind
        home = Path(os.path.expanduser("~"))
        self.temp = PrivateTemp(map(real_path, (root, self._workspace, *self._directories, *visible, home)))

    def commit_target(self) -> Worktree | None:
        """Where the agent may commit: its worktree, else the user's checkout."""
        return None if self._read_only else self._worktree or git.find_checkout(self._root)

    def start(
        self,
        arguments: Sequence[str],
        directory: Path,
        *,
        stdin: int,
        environment: Mapping[str, str],
        commits: bool = False,
        stderr: int | None = None,
        descriptors: Sequence[int] = (),
        program: ProgramPaths | None = None,
    ) -> Child:
        """With `commits`, the command may write what git needs to commit. Raises RunError or OSError."""
        with self.wrap(arguments, directory, environment, commits, program=program) as (argv, outside, own):
            inherited = [*own, *descriptors]
            child = _BubblewrapChild(
                argv, directory, stdin=stdin, stderr=stderr, environment=outside, descriptors=inherited
            )
        child.forbidden = self._forbidden
        return child

    @contextmanager
    def wrap(
        self,
        arguments: Sequence[str],
        directory: Path,
        environment: Mapping[str, str],
        commits: bool = False,
        is_trial: bool = False,
        program: ProgramPaths | None = None,
    ) -> Iterator[Launch]:
        if PORTABLE:
            on_linux = f"{PORTABLE_VARIABLE} turns off the Linux facilities that it needs; unset that"
            raise _unavailable(on_linux if sys.platform == "linux" else _NOT_LINUX)
        folders, libraries = self._writable(self._root, *self._directories), self._writable(*self.libraries)
        if wide := [folder for folder in (*folders, *libraries) if TMP.is_relative_to(folder)]:
            raise _unavailable(f"{wide[0]} holds every temp folder; work in a folder below it")
        chosen = self._chosen_paths(commits)
        bwrap = _find_bwrap([*folders, *libraries, *chosen.allow_write, self._workspace])
        if not is_trial:  # a client runs one before it starts the Hall, which may have state to move
            reserve_folders(self._root, self._workspace)
        checkout = None if self._worktree else git.find_checkout(self._root)
        repositories, visible, worktree = self._repositories, self._visible, self._worktree
        mounts = plan_mounts(
            folders,
            self._workspace,
            libraries,
            repositories,
            visible,
            worktree,
            checkout,
            self._read_only,
            chosen,
        )
        if program:
            mounts.admit(program)
        self._forbidden = []
        if commits and (target := self.commit_target()):
            environment = {**environment, "PATH": _search_path(environment, mounts)}
            self._forbidden = git.allow_commits(mounts, target)
            if self._worktree:  # or git would commit a hidden file as empty
                mounts.uncover(Path(target.path), but=chosen.deny_read)
            if not self._worktree or mounts.hidden_in(Path(target.path)):  # they may hold keys
                git.exclude_hidden_files(mounts, target, self.temp.top / "info")
                environment = with_git_config(environment, git.HIDDEN_FILTER)
        options = [*_ISOLATION, "--chdir", str(directory)]
        if self._sandbox.network:
            options.append("--share-net")
        outside = {
            name: text for name, text in environment.items() if name not in self._sandbox.deny_variables
        }
        outside["TMPDIR"] = str(TMP)
        for name in list(outside):
            if name.startswith("LD_"):  # it could load the workspace's code into bwrap itself
                options += ["--setenv", name, outside.pop(name)]
        descriptors: list[int] = []
        try:
            options += mounts.arguments(self.temp.folder, self.temp.top / "blank", descriptors.append)
            yield Launch([bwrap, *options, "--", *arguments], outside, descriptors)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def close(self) -> None:
        self.temp.close()

    def _chosen_paths(self, commits: bool) -> ChosenPaths:
        """The gate has applied the rules to all of a command that commits, and git needs to see the files."""
        sandbox, rules = self._sandbox, () if commits else self.deny_rules()
        finder = PathFinder(path_context(self._root, tuple(map(str, self._directories)), self._worktree))
        reads = restricted_patterns("read_file", rules)
        edits = set(restricted_patterns("write_file", rules)).difference(reads)
        hidden = finder.find([*(f"/{path}" for path in sandbox.deny_read), *reads])
        read_only = finder.find([*(f"/{path}" for path in sandbox.deny_write), *edits])
        if commits and (target := self.commit_target()):
            hidden = git.as_files(hidden, target)
        if (count := len(hidden) + len(read_only)) > MAX_DENIED:
            limit = f"over the limit of {MAX_DENIED}; deny folders instead of single files"
            raise _unavailable(f"the deny rules and settings match {count:,} paths, {limit}")
        if self.frozen and not commits:
            read_only += (path for path in self._frozen_paths if real_path(path) == path)
        granted = [
            str(path) for path in expand(sandbox.allow_write) if not TMP.is_relative_to(real_path(path))
        ]
        writable = map(Path, own_directories(self._worktree, granted) if self._worktree else granted)
        readable = [
            path for path in expand(sandbox.allow_read) if not crosses_writable_link(path, [self._root])
        ]
        return ChosenPaths(hidden, read_only, readable, self._writable(*writable))

    @cached_property
    def _frozen_paths(self) -> list[Path]:
        found = FrozenGlobs(self.frozen).find_outermost(self._root)
        return [self._root / path for path in islice(found, MAX_FROZEN)]

    @cached_property
    def _repositories(self) -> list[Path]:
        """The repositories that existed before the first command. Later clones stay writable."""
        return find_repositories(self._writable(self._root, *self._directories))

    def _writable(self, *folders: Path) -> list[Path]:
        granted = [self._root, *map(real_path, self._directories)]
        # One inside the root stays unresolved, so that a link made just now fails the command.
        return [
            folder if folder.is_relative_to(self._root) else real_path(folder)
            for folder in folders
            if not crosses_writable_link(folder, granted)
        ]


class _BubblewrapChild(Child):
    """The bwrap process. Its only child is the sandbox's init, which outlives the rest."""

    forbidden: Iterable[Path] = ()

    def close(self) -> None:
        """A filter of the user's may run code that the agent has edited, and so create these files."""
        for file in self.forbidden:
            with suppress(OSError):
                file.unlink()
        super().close()

    async def end_group(self, grace: float) -> None:
        if self._status() is None:
            # When bwrap exits the kernel kills the rest, so it is stopped during their grace period.
            os.kill(self.pid, SIGSTOP)
            if sys.platform == "linux":
                os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            for init in [process for process in snapshot() if process.parent == self.pid]:
                with suppress(ProcessLookupError):
                    for number in SIGTERM, SIGCONT:
                        os.killpg(init.pid, number)
                await _until_dead(init.pid, grace)
                init.send(SIGKILL)
                await _until_dead(init.pid, KILL_TIMEOUT)
        await super().end_group(grace)


def check_sandbox(
    root: Path, sandbox: Sandbox, directories: Sequence[str] = (), workspace: Path | None = None
) -> None:
    """Raises RunError unless a command really runs confined here."""
    try:
        with (
            closing(Bubblewrap(root, sandbox, directories, workspace)) as bubblewrap,
            bubblewrap.wrap(["/bin/sh", "-c", ":"], real_path(root), os.environ, is_trial=True) as launch,
        ):
            trial = subprocess.run(
                launch.arguments,
                env=launch.environment,
                pass_fds=launch.descriptors,
                input=b"",
                capture_output=True,
                timeout=CHECK_TIMEOUT,
            )
    except OSError as error:
        raise _unavailable(str(error)) from None
    except subprocess.TimeoutExpired:
        raise _unavailable(f"bwrap did not answer within {CHECK_TIMEOUT} s") from None
    if trial.returncode:
        reason = trial.stderr.decode(errors="replace").strip() or f"bwrap exited with {trial.returncode}"
        raise _unavailable(
            f"{reason}; use a bubblewrap that has --bind-fd and allow unprivileged user namespaces, "
            "which a sysctl, AppArmor or a container's profile may forbid"
        )


def _find_bwrap(writable: Sequence[Path]) -> str:
    if program := find_program("bwrap", writable):
        return program
    skipped = f" but {found}, which commands can write" if (found := shutil.which("bwrap")) else ""
    raise _unavailable(f"there is no bwrap on PATH{skipped}; install bubblewrap")


def _search_path(environment: Mapping[str, str], mounts: Mounts) -> str:
    """PATH without the folders where an earlier command could have left its own `git`."""
    folders = filter(os.path.isabs, os.get_exec_path(environment))
    fixed = (one for one in folders if mounts.access(Path(one)) == mounts.access(real_path(one)) == "read")
    return os.pathsep.join(fixed) or os.defpath


def _unavailable(cause_and_fix: str) -> RunError:
    return RunError("refused", f"the sandbox is unavailable: {cause_and_fix}, or run without the sandbox")


async def _until_dead(pid: int, timeout: float) -> None:
    with anyio.move_on_after(timeout, shield=True):
        while (process := look_up(pid)) and not process.dead:
            await anyio.sleep(POLL)
