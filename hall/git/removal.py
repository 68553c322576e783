"""Deletes folders, at once or later. In a large repository that takes about as long as a checkout."""

import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hall.git.command import is_disk_full
from hall.git.layout import scratch_folder
from raider_worker.protocol.errors import RaiderError

_TRASH_PREFIX = "trash_"

Keeps = Callable[[str, os.stat_result], bool]


def delete(path: Path) -> None:
    """Unlike shutil, `rm` and `chmod` handle any depth and read-only folders."""
    if os.path.lexists(path) and subprocess.run(["/bin/rm", "-rf", path], capture_output=True).returncode:
        if not path.is_symlink():
            subprocess.run(["/bin/chmod", "-R", "u+rwX", path], capture_output=True)
        if details := subprocess.run(["/bin/rm", "-rf", path], capture_output=True).stderr:
            raise RaiderError(details.decode(errors="replace").splitlines()[0])


def discard(root: Path, path: Path) -> None:
    """Moves it to the trash, which the Hall empties. Where that fails, or space is short, deletes it."""
    if not is_disk_full(root):
        with suppress(OSError):
            scratch_folder(root).mkdir(exist_ok=True)
            path.rename(scratch_folder(root) / f"{_TRASH_PREFIX}{os.urandom(8).hex()}")
    delete(path)


def sweep(root: Path, top: Path, keeps: Keeps, below: str = "") -> None:
    """Removes from `top` all that `keeps` rejects. The path of a folder ends in a slash."""
    waiting = [below]
    while waiting:
        with os.scandir(top / (folder := waiting.pop())) as entries:
            for entry in list(entries):
                is_folder = entry.is_dir(follow_symlinks=False)
                path = folder + entry.name + "/" * is_folder
                if keeps(path, entry.stat(follow_symlinks=False)):
                    waiting += [path] * is_folder
                elif is_folder:
                    discard(root, top / path)
                else:
                    os.unlink(entry.path)


def empty_trash(root: Path) -> None:
    for path in scratch_folder(root).glob(_TRASH_PREFIX + "[0-9a-f]" * 16):  # the folder may be a link
        delete(path)
