"""Saves what an outside program's file tools change outside worktrees, for `hall diff` and `hall undo`."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from raider_worker.protocol.messages import Assignment
from raider_worker.protocol.tool_calls import ToolError
from raider_worker.protocol.tool_names import WRITE_TOOLS
from raider_worker.runners.acp.calls import EquivalentCall
from raider_worker.sessions.edit_log import EditLog
from raider_worker.tools.files.text_files import MAX_FILE, open_text_file


class ProgramEdits:
    """Reads a file when its edit is allowed, and again when the call has ended."""

    def __init__(self, root: Path, job: Assignment, warn: Callable[[str], None]) -> None:
        self._root = root
        self._job = job
        self._warn = warn
        self._log = EditLog(root, job.tree or job.agent_id)
        self._before: dict[str, dict[Path, tuple[bytes | None, int]]] = {}  # by call, with missing folders

    def allowed(self, call_id: str, actions: Iterable[EquivalentCall]) -> None:
        for name, arguments in () if self._job.worktree else actions:
            if name in WRITE_TOOLS and isinstance(path := arguments.get("path"), str):
                try:
                    file = Path(os.path.realpath(self._root / path))
                    folders = sum(not folder.exists() for folder in file.parents)
                    self._before.setdefault(call_id, {}).setdefault(file, (_contents(file), folders))
                except (OSError, ValueError, ToolError) as error:
                    self._warn_unsaved(path, error)

    def ended(self, call_id: str) -> None:
        for file, (old, folders) in self._before.pop(call_id, {}).items():
            try:
                if (new := _contents(file)) == old:
                    continue
                if new is None:
                    raise ToolError("the file was deleted")
            except (OSError, ToolError) as error:
                self._warn_unsaved(str(file), error)
                continue
            with self._log.saving(self._job.agent_id, self._warn, file, old, new, folders):
                pass
            for other in self._before.values():  # a call that was allowed meanwhile starts from this version
                if file in other:
                    other[file] = new, 0

    def _warn_unsaved(self, path: str, error: Exception) -> None:
        self._warn(f"an edit of {path} is not saved for `hall diff` and `hall undo`: {error}")


def _contents(file: Path) -> bytes | None:
    if not os.path.lexists(file):
        return None
    with open_text_file(file) as opened:
        if len(contents := opened.read(MAX_FILE + 1)) > MAX_FILE:
            raise ToolError(f"it is larger than {MAX_FILE >> 20} MB")
    return contents
