"""Reads, writes and locks one session's journal."""

import errno
import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

import msgspec

from raider_worker.protocol.errors import JournalError, RunError, SessionInUseError
from raider_worker.sessions.history import History
from raider_worker.sessions.records import FORMAT, Record, RunFinished, SessionCreated, ToolReturned
from raider_worker.system.portability import PORTABLE
from raider_worker.system.state_folders import private_folder, private_opener


class _Envelope(msgspec.Struct):
    v: int = FORMAT


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_record: Callable[[bytes], Record] = msgspec.json.Decoder(Record).decode


class Journal:
    """A session's only writer. Without a path the history is kept in memory only.

    A failed write raises JournalError, so a run does nothing that its journal does not record.
    """

    def __init__(self, path: Path | None, warn: Callable[[str], None]) -> None:
        self.history = History()
        self._path = path
        self._warn = warn
        self._files = ExitStack()
        self._file: BinaryIO | None = None
        self._unwritten = bytearray()
        self._seq = 0
        self._has_failed = False

    def __enter__(self) -> Self:
        if self._path is None:
            return self
        with ExitStack() as files:
            try:
                private_folder(self._path.parent)
                files.enter_context(lock(self._path))
                self._file = files.enter_context(open(self._path, "a+b", buffering=0, opener=private_opener))
                self._replay(self._path)
            except OSError as error:
                raise self._failure(error) from None
            self._files = files.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._files:
            try:
                self._flush()
                if self._path and self._file:
                    _restore(self._path, self._file)
            except OSError as error:
                if not self._has_failed:
                    self._warn(f"the end of the run is not in its journal: {error.strerror} ({self._path})")

    @property
    def is_new(self) -> bool:
        return self._seq == 0

    @property
    def run(self) -> str:
        return f"r{self.history.runs}"

    def write(self, record: Record) -> None:
        self._seq += 1
        record.v, record.seq, record.time = FORMAT, self._seq, round(time.time(), 3)
        self.history.apply(record)
        record.run = None if isinstance(record, SessionCreated) else self.run
        if self._file is None:
            return
        # Bytes that a full disk rejected are written with a later line, so the journal never has a gap.
        self._unwritten += msgspec.json.encode(record) + b"\n"
        try:
            self._flush()
        except OSError as error:
            if not _ends_run(record):
                raise self._failure(error) from None

    def sync(self) -> None:
        """Makes what was written survive a power cut."""
        try:
            if self._file is not None:
                os.fsync(self._file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot sync
                raise self._failure(error) from None

    def _flush(self) -> None:
        while self._file is not None and self._unwritten:
            del self._unwritten[: self._file.write(self._unwritten)]

    def _replay(self, path: Path) -> None:
        for record in filter(None, read(path)):
            self.history.apply(record)
            self._seq = max(self._seq, record.seq)
        if self._file is not None and (size := self._file.seek(0, os.SEEK_END)):
            torn = os.pread(self._file.fileno(), 1, size - 1) != b"\n"
            self._unwritten += b"\n" * torn

    def _failure(self, error: OSError) -> JournalError:
        self._has_failed = True
        return JournalError(
            f"its journal cannot be written: {error.strerror} ({self._path}). "
            "Fix that and resume it, or run with --no-session"
        )


def _restore(path: Path, file: BinaryIO) -> None:
    """Recreates the journal from the open file if a command has deleted it."""
    if os.fstat(file.fileno()).st_nlink == 0:
        private_folder(path.parent)
        file.seek(0)
        with open(path, "xb", opener=private_opener) as copy:
            shutil.copyfileobj(file, copy)


@contextmanager
def preserved(path: Path) -> Iterator[None]:
    """Lets a journal that has no writer survive its deletion. Its next writer reports any failure."""
    with ExitStack() as files:
        file = None
        with suppress(OSError):
            file = files.enter_context(open(path, "rb", buffering=0))
        try:
            yield
        finally:
            if file:
                with suppress(OSError):
                    _restore(path, file)


def _ends_run(record: Record) -> bool:
    """Such a record may fail to be written: no action depends on it, and the outcome is already decided."""
    is_cancelled = isinstance(record, ToolReturned) and record.status == "cancelled"
    return is_cancelled or isinstance(record, RunFinished)


def read(path: Path) -> Iterator[Record | None]:
    """The records of a journal, with None for each line that is damaged or of an unknown type."""
    try:
        with path.open("rb") as lines:
            for line in lines:
                yield decode_line(line, path)
    except OSError as error:
        raise RunError("session", f"cannot read {path}: {error.strerror}") from None


def decode_line(line: bytes, path: Path) -> Record | None:
    try:
        if (version := _decode_envelope(line).v) > FORMAT:
            raise RunError(
                "session",
                f"{path} has journal format {version}, and this Raider Hall reads up to {FORMAT}; upgrade it",
            )
        return _decode_record(line)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def revoke_writer(path: Path) -> None:
    """Takes a journal and its lock from an unreachable writer, whose later writes are lost."""
    with suppress(FileNotFoundError):
        path.with_suffix(".lock").unlink(missing_ok=True)
        with (
            path.open("rb") as old,
            open(new := path.with_suffix(".new"), "wb", opener=private_opener) as copy,
        ):
            shutil.copyfileobj(old, copy)
            copy.flush()
            os.fsync(copy.fileno())
        new.replace(path)


def lock(path: Path) -> BinaryIO:
    """Takes the journal's write lock, which is held until the returned file is closed."""
    file = open(path.with_suffix(".lock"), "ab", buffering=0, opener=private_opener)  # noqa: SIM115
    for pause in (0, 0.01, 0.2) if PORTABLE else (0,):  # there, `SessionStore.in_use` holds it for an instant
        time.sleep(pause)
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
    file.close()
    raise SessionInUseError(f"session {path.stem} is in use; wait for its run to end")
