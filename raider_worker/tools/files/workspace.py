"""Confines the file tools to the workspace."""

import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path

from briefing.locations import project_folders
from raider_worker.permissions.paths import MAX_PATH
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.tool_calls import Call, OutOfBounds, Result, ToolError
from raider_worker.protocol.worktree import WRITTEN_PATHS_FILE, Worktree
from raider_worker.system.worktree_bounds import is_off_limits, off_limits_reason
from raider_worker.tools.base import Arguments, Effect, Tool, tool
from raider_worker.tools.sandbox.temp_folder import PrivateTemp


class Workspace:
    """A root folder, with the `writable` ones that count as part of it.

    `readable` gives folders that may only be read. Searches leave out the absolute paths that are `hidden`.
    With the root in a `worktree`, no writable folder opens the user's checkout or another worktree.
    With a sandbox's `temp`, /tmp means that folder, as it does for commands.
    """

    def __init__(
        self,
        root: Path | str,
        readable: Callable[[], Iterable[Path | str]] = tuple,
        writable: Iterable[Path | str] = (),
        hidden: Callable[[str], bool] = lambda _: False,
        worktree: Worktree | None = None,
        temp: PrivateTemp | None = None,
        may_hide_below: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._temp = temp
        self._worktree = worktree
        self.root = Path(os.path.realpath(root))
        self.hidden, self.may_hide_below = hidden, may_hide_below
        self._own = [self.root, *(Path(os.path.realpath(folder)) for folder in writable)]
        self._readable = readable

    def for_reading(self, given: str) -> Path:
        return self._confine(given, self._readable)

    def for_writing(self, given: str) -> Path:
        """In a worktree the path is recorded, so that an ignored file is never taken for build output."""
        path = self._confine(given, tuple)
        if self._worktree and path.is_relative_to(self._worktree.path):
            with open(Path(self._worktree.git_dir, WRITTEN_PATHS_FILE), "ab") as record:
                record.write(bytes(path.relative_to(self._worktree.path)) + b"\0")
        return path

    def show(self, path: Path) -> str:
        """A path as the model should write it."""
        with suppress(ValueError):
            return str(path.relative_to(self.root))
        return self.as_commands_see(str(path))

    def as_commands_see(self, text: str) -> str:
        return self._temp.in_sandbox(text) if self._temp else text

    def _confine(self, given: str, others: Callable[[], Iterable[Path | str]]) -> Path:
        if "\0" in given or len(given) > MAX_PATH:
            raise ToolError(f"A path cannot hold a NUL character or be over {MAX_PATH} characters long.")
        text = well_formed(given)
        written = self.root / (os.path.expanduser(text) if text[:2] == "~/" else text)
        path = _resolve(written, given)
        worktree = self._worktree
        refusal = off_limits_reason(worktree, path) if worktree and is_off_limits(worktree, path) else ""
        if not refusal and any(map(path.is_relative_to, self._own)):
            return path
        if any(path.is_relative_to(os.path.realpath(folder)) for folder in others()):
            return path
        if self._temp and (inner := self._temp.on_host(Path(os.path.normpath(written)))):
            # Permissions have not seen where a link in there leads, so it may not lead out.
            if (inner := _resolve(inner, given)).is_relative_to(self._temp.folder):
                return inner
            raise ToolError(f"{given} is a link to {inner}. Use that path.")
        target = "" if str(path) == given else f": it resolves to {path}"
        outside = f"{given} is outside the workspace {self.root}{target}."
        if not worktree and path.is_relative_to(top := project_folders(self.root)[-1]):
            outside += f" To work on the whole repository, the user can start with --root {top}."
        raise OutOfBounds(refusal or outside)


def _resolve(written: Path, given: str) -> Path:
    with suppress(OSError):
        return Path(os.path.realpath(written, strict=True))
    path = Path(os.path.realpath(written))
    # At a loop realpath gives up, and leaves the links in the rest of the path unresolved.
    if any(os.path.islink(step) for step in (path, *path.parents)):
        raise ToolError(f"{given} leads through a loop of symbolic links.")
    return path


def workspace_tool(
    workspace: Workspace,
    name: str,
    description: str,
    arguments: type[Arguments],
    handler: Callable[[Arguments], Awaitable[str | Result]],
    effect: Effect,
) -> Tool:
    """Builds a tool whose text is valid UTF-8 for any file name, and whose OS errors are results."""

    async def run(checked: Arguments, call: Call) -> str | Result:
        try:
            result = await handler(checked)
            return well_formed(result) if isinstance(result, str) else result
        except ToolError as error:
            kind, problem = OutOfBounds if isinstance(error, OutOfBounds) else ToolError, str(error)
        except OSError as error:
            kind = ToolError
            problem = f"{name} failed: {error.strerror}" + (f": {error.filename}" if error.filename else "")
        raise kind(well_formed(workspace.as_commands_see(problem)))

    return tool(name, description, arguments, run, effect)
