"""Uses ripgrep to rule out the files that a grep need not read.

It only names files in which it found nothing. Every other file is searched as it is without ripgrep, so
neither its rules nor its failures can change a result, and nothing that it prints reaches the model.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress

from raider_worker.system.patterns import TIME_LIMIT, Deadline
from raider_worker.tools.files.text_files import MAX_FILE
from raider_worker.tools.files.walk import Folder

FIRST_BATCH = 300  # files; a common pattern fills its page from these
BATCH_GROWTH = 6
MAX_ARGUMENT_SIZE = 100_000
SECONDS = TIME_LIMIT / 2  # it also reads ignored files that lie beside wanted ones, which may be many
_POLL = 0.1
_OPTIONS = (
    *("--no-config", "--no-ignore", "--hidden", "--max-depth=1", f"--max-filesize={MAX_FILE}"),
    *("--encoding=none", "--no-mmap", "--no-messages", "--files-without-match", "--null"),
)


def possible_matches(
    program: str, pattern: str, folders: Iterator[Folder], clock: Deadline, *, multiline: bool
) -> Iterator[Folder]:
    """`folders`, less the files that cannot match. One batch is searched while the next is listed."""
    command = [program, *_OPTIONS, *["--multiline"] * multiline, f"--regexp={pattern}", "--"]
    end, batches = time.monotonic() + SECONDS, _batches(folders)
    batch = next(batches, None)
    while batch:
        with closing(_Run([*command, *(folder.path for folder in batch)])) as run:
            following = next(batches, None)
            ruled_out = run.paths(clock, end)
        for folder in batch:
            if left := [path for path in folder.files if path not in ruled_out]:
                yield folder._replace(files=left)
        batch = following


def _batches(folders: Iterator[Folder]) -> Iterator[list[Folder]]:
    batch: list[Folder] = []
    files, size, limit = 0, 0, FIRST_BATCH
    for folder in folders:
        batch.append(folder)
        files, size = files + len(folder.files), size + len(folder.path)
        if files >= limit or size >= MAX_ARGUMENT_SIZE:
            yield batch
            batch, files, size, limit = [], 0, 0, limit * BATCH_GROWTH
    if batch:
        yield batch


class _Run:
    def __init__(self, command: list[str]) -> None:
        self._stack = ExitStack()
        self.close = self._stack.close
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):
            self._output = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            # Its stderr shows at once when it has ended.
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=self._output, stderr=subprocess.PIPE, env={}
            )
            self._stack.enter_context(self._process)
            self._stack.callback(self._process.kill)

    def paths(self, clock: Deadline, end: float) -> set[str]:
        """Those that it has printed in full when it ends, or at `end`."""
        if self._process is None:
            return set()
        while self._process.returncode is None and time.monotonic() < end:
            clock.check()
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=_POLL)
        output = self._output.fileno()
        return set(os.fsdecode(os.pread(output, os.fstat(output).st_size, 0)).split("\0")[:-1])
