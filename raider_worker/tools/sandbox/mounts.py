"""Plans what a sandboxed command can read and write, as bubblewrap mounts."""

import errno
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from glob import glob
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from briefing.locations import project_folders
from raider_worker.permissions.protected_files import LINKS, PROTECTED, project_places, user_places
from raider_worker.protocol.worktree import Worktree
from raider_worker.system.processes.table import snapshot
from raider_worker.system.state_folders import pin_state
from raider_worker.system.state_paths import HALL, SAVED, linked_folder, real_location, state_folders
from raider_worker.system.worktree_bounds import off_limits_folders
from raider_worker.tools.sandbox.denied_paths import credentials
from raider_worker.tools.sandbox.temp_folder import TEMP_PREFIX, TMP

REPOSITORY_DEPTH = 3
MAX_REPOSITORIES = 100

_FRESH = (Path("/dev"), Path("/proc"))  # bwrap creates its own
_MAY_HOLD_KEYS = (".raider/config.yml", ".raider.yml", ".raider-hall.yml", ".mcp.json")

Access = Literal["write", "read", "hide", "temp", "empty"]


class ChosenPaths(NamedTuple):
    """The existing paths that the user's settings and rules name."""

    deny_read: Sequence[Path] = ()
    deny_write: Sequence[Path] = ()
    allow_read: Sequence[Path] = ()
    allow_write: Sequence[Path] = ()


class ProgramPaths(NamedTuple):
    """What an outside program needs of its own, when all of it runs in the sandbox."""

    writable: Sequence[Path] = ()
    settings: Sequence[Path] = ()  # readable even if they would be hidden, and never writable
    private: Sequence[Path] = ()  # each is replaced by an empty folder in memory
    code: Sequence[Path] = ()


def real_path(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def within(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def crosses_writable_link(path: Path, writable: Sequence[Path]) -> bool:
    """Whether `path` passes through a symbolic link that a command could have made."""
    links = filter(os.path.islink, (path, *path.parents))
    return any(within(real_path(link.parent), writable) for link in links)


def find_program(name: str, writable: Sequence[Path]) -> str | None:
    """The first of that name on PATH that no agent or sandboxed command could have written."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        if found := shutil.which(name, path=folder):
            program = real_path(found)
            in_temp = str(program).startswith(str(TMP / TEMP_PREFIX))
            if not (in_temp or within(program, writable) or crosses_writable_link(Path(found), writable)):
                return str(program)
    return None


class Mounts:
    """Access by real path. The rule of the nearest folder above a file decides."""

    def __init__(self) -> None:
        self._rules: dict[Path, Access] = {Path("/"): "read", TMP: "temp"}
        self._replaced: dict[Path, Path] = {}

    def access(self, path: Path) -> Access:
        return next(self._rules[step] for step in (path, *path.parents) if step in self._rules)

    def grant(self, path: Path) -> None:
        self._rules[path] = "write"

    def show(self, path: Path) -> None:
        if path not in self._rules and self.access(path) in ("hide", "temp") and os.path.exists(path):
            self._rules[path] = "read"

    def protect(self, path: Path) -> None:
        if self.access(path := real_path(path)) == "write" and self._exists(path):
            self._rules[path] = "read"

    def hide(self, path: Path) -> None:
        """Does nothing if the parent folder is already hidden."""
        path = real_path(path)
        is_visible = path != path.parent and self.access(path.parent) in ("read", "write")
        is_hideable = is_visible and self.access(path) != "temp" and self._rules.get(path) != "write"
        if is_hideable and self._exists(path):
            self._rules[path] = "hide"

    def apply(self, chosen: ChosenPaths) -> None:
        """The longer of two paths decides whether a file can be read; if they are equal, it can."""
        reads = dict.fromkeys(map(real_path, chosen.deny_read), False)
        reads |= dict.fromkeys(map(real_path, chosen.allow_read), True)
        for path, is_allowed in sorted(reads.items()):
            if is_allowed:
                self.show(path)
            elif self.access(path) in ("read", "write") and self._exists(path):
                self._rules[path] = "hide"
        for path in map(real_path, chosen.deny_write):
            self.protect(path)
            below = [one for one, access in self._rules.items() if access == "write" and within(one, [path])]
            self._rules |= dict.fromkeys(below, "read")

    def admit(self, program: ProgramPaths) -> None:
        for path in map(real_path, program.code):
            self.show(path)
        for path in filter(self._exists, map(real_path, program.writable)):
            if not path.is_dir():  # a mounted file could not be replaced by a rename
                self._rules.pop(path, None)
            if self.access(path) != "write":
                self.grant(path)
        self._rules |= dict.fromkeys(filter(self._exists, map(real_path, program.settings)), "read")
        self._rules |= dict.fromkeys(filter(self._exists, map(real_path, program.private)), "empty")

    def hidden_in(self, folder: Path) -> list[Path]:
        return [path for path, access in self._rules.items() if access == "hide" and within(path, [folder])]

    def uncover(self, folder: Path, but: Sequence[Path]) -> None:
        """Makes the hidden paths in `folder` readable."""
        self._rules |= dict.fromkeys({*self.hidden_in(folder)}.difference(map(real_path, but)), "read")

    def replace(self, path: Path, source: Path) -> None:
        """Mounts `source` at `path`, read-only."""
        self._replaced[path] = source

    def arguments(self, temp: Path, blank: Path, pass_on: Callable[[int], None]) -> list[str]:
        """`temp` becomes /tmp, and the empty file `blank` stands in for each hidden file.

        `pass_on` takes over each descriptor that bwrap must inherit.
        """
        mounts: list[Path | str] = []
        covers: list[Path | str] = []
        for path, access in sorted((self._pins() | self._rules).items()):
            if access == "temp":
                mounts += ["--bind", temp, path]
            elif access == "empty":
                mounts += ["--tmpfs", path]
            elif access != "hide":
                with suppress(FileNotFoundError, NotADirectoryError):
                    pass_on(descriptor := _open_exactly(path))
                    mounts += ["--bind-fd" if access == "write" else "--ro-bind-fd", str(descriptor), path]
            elif os.path.exists(path) and not os.path.isdir(path):
                mounts += ["--ro-bind", blank, path]
            else:
                mounts += ["--tmpfs", path]
                covers += ["--remount-ro", path]  # last, since the mounts below it need their folders made
        for path, source in self._replaced.items():
            mounts += ["--ro-bind", source, path]
        return [str(word) for word in (*mounts, "--dev", "/dev", "--proc", "/proc", *covers)]

    def _exists(self, path: Path) -> bool:
        try:
            return path.exists()
        except PermissionError:
            if self.access(path.parent) == "write":
                raise  # a command has locked the folder, and the next could unlock it
            return False

    def _pins(self) -> dict[Path, Access]:
        """Makes each writable folder above a rule a mount point, so that it cannot be renamed."""
        pins: dict[Path, Access] = {}
        for folder in {folder for path in self._rules for folder in path.parents}:
            if self.access(folder) == "write":
                pins[folder] = "write"
            elif folder.parent == TMP:
                pins[folder] = "hide"
        return pins


def plan_mounts(
    folders: Sequence[Path],
    workspace: Path,
    libraries: Sequence[Path],
    repositories: Sequence[Path],
    visible: Sequence[Path] = (),
    worktree: Worktree | None = None,
    checkout: Worktree | None = None,
    read_only: bool = False,
    chosen: ChosenPaths = ChosenPaths(),  # noqa: B008 (it is immutable)
) -> Mounts:
    """`folders` are the agent's root and its further directories; `workspace` has its Hall.

    An agent without a `worktree` may be in the user's `checkout`, which with `read_only` it cannot write.
    """
    mounts, home = Mounts(), real_path(os.path.expanduser("~"))
    protected = [folder / name for folder in (*folders, *chosen.allow_write) for name in PROTECTED]
    outside = [path for path in project_places(workspace, home) if not within(folders[0], [path])]
    protected += [*user_places(home), *filter(os.path.lexists, outside)]
    writable = [
        *folders,
        *(path for path in chosen.allow_write if not within(path, map(real_path, protected))),
    ]
    for folder in writable:
        mounts.grant(folder)
    for name in ("/run", "/var/run", "/var/tmp"):
        mounts.hide(Path(name))
    repository = [Path(checkout.path), Path(checkout.common_dir)] if checkout else []
    shared = [Path(worktree.common_dir)] if worktree else []  # before the state in it is hidden
    for path in (home, *repository, *shared, workspace, real_path("/etc/resolv.conf")):
        mounts.show(path)
    mounts.hide(Path(os.environ.get("XDG_RUNTIME_DIR") or "/run"))
    keys = [path for path in credentials(home) if not any(within(one, [path]) for one in writable)]
    mounts.apply(chosen._replace(deny_read=[*keys, *chosen.deny_read]))

    off_limits = [*off_limits_folders(worktree), Path(worktree.path, ".git")] if worktree else []
    if read_only:
        tops = [folders[0], *repository]
        off_limits += [*tops, *(folder for folder in writable if within(folder, tops))]
    for path in (*protected, *_links_in(protected), *repositories, *repository[1:], *off_limits):
        mounts.protect(path)
    if real_path(sys.prefix) not in folders:
        mounts.protect(Path(sys.prefix))
    for library in libraries:
        mounts.grant(library)

    for folder in (home / ".config", Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")):
        mounts.hide(folder / "raider-hall")  # the environment files of `hall install`
    for folder in (*project_folders(workspace), home, *folders, *_other_workspaces()):
        for path in (*state_folders(folder), *(folder / name for name in _MAY_HOLD_KEYS)):
            mounts.hide(path)
    for folder in (*visible, *([Path(worktree.path)] if worktree else ())):
        mounts.show(folder)
    if (saved := real_location(workspace, SAVED)) == real_path(saved):  # a link could lead to anything hidden
        mounts.show(saved)
    for socket in _sockets():
        if mounts.access(real_path(socket)) == "read":
            mounts.hide(socket)
    return mounts


def reserve_folders(root: Path, workspace: Path) -> None:
    """Creates the protected folders, since only existing paths can be mounted. Git ignores empty ones."""
    for name in (".raider", ".claude", ".agents"):
        with suppress(OSError):  # if we cannot create it, neither can a command
            (root / name).mkdir()
    pin_state(workspace)


def find_repositories(folders: Iterable[Path]) -> list[Path]:
    """The `.git` of submodules and nested repositories."""

    def below(folder: Path | str, depth: int) -> Iterator[Path]:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name == ".git":
                    yield Path(entry.path)
                elif depth and entry.name not in PROTECTED and entry.is_dir(follow_symlinks=False):
                    yield from below(entry.path, depth - 1)

    return [git for folder in folders for git in islice(below(folder, REPOSITORY_DEPTH), MAX_REPOSITORIES)]


def _links_in(folders: Iterable[Path]) -> Iterator[Path]:
    """Links such as `.claude/skills/x -> ../../skills/x`, except ours, which lead to hidden state."""
    for folder in folders:
        for pattern in LINKS:
            paths = (folder / name for name in glob(pattern, root_dir=folder))
            yield from (path for path in paths if os.path.islink(path) and not linked_folder(path))


def _other_workspaces() -> set[Path]:
    """The workspaces of other Halls, each of which would start an unconfined agent on request."""
    marker = f"/{HALL}/"
    files = []
    for process in snapshot():
        with suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    files.append(os.readlink(descriptor))
    return {Path(file.rpartition(marker)[0] or "/") for file in files if marker in file}


def _sockets() -> set[Path]:
    """The Unix sockets to hide, since a read-only mount does not prevent connecting."""
    rows = (row.split(maxsplit=7) for row in Path("/proc/net/unix").read_bytes().splitlines())
    paths = {Path(os.fsdecode(row[7])) for row in rows if len(row) == 8 and row[7].startswith(b"/")}
    return {path for path in paths if os.path.exists(path) and path.is_socket() and not within(path, _FRESH)}


def _open_exactly(path: Path) -> int:
    """A running command may swap a path for a link to something hidden; a descriptor stays what it is."""
    descriptor = os.open(path, os.O_PATH)  # type: ignore[attr-defined, unused-ignore]  # Linux only
    if os.readlink(f"/proc/self/fd/{descriptor}") != str(path):
        os.close(descriptor)
        raise OSError(errno.ESTALE, "it changed while the sandbox was set up", str(path))
    return descriptor
