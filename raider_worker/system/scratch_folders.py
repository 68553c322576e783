"""Temporary folders that are removed even if their process is killed: later, by another process.

A folder's owner holds a lock on it, which the kernel releases when the owner ends.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir, mkdtemp

_SUFFIX = "-locked"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    remove_abandoned_folders()
    folder = Path(mkdtemp(prefix="hall-runner-"))
    with ExitStack() as stack:
        with suppress(OSError):  # some file systems have no locks
            stack.enter_context(_locked(folder))
            folder = folder.rename(f"{folder}{_SUFFIX}")  # until now it would have looked abandoned
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned_folders() -> None:
    for folder in Path(gettempdir()).glob(f"hall-runner-*{_SUFFIX}"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.geteuid():
                with _locked(folder):
                    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
