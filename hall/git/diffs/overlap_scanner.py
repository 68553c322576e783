"""Compares the worktrees of one tree: `python -m hall.git.diffs.overlap_scanner TREE`.

Standard input is a socket to the Hall, with a ScanRequest on each line. Unlike a git job, the process stays
until the Hall closes that socket, since starting one costs more than a scan.
"""

import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import combinations
from pathlib import Path

import msgspec

from hall.git.command import to_utf8
from hall.git.diffs.line_overlaps import OverlapFinder, Work
from hall.git.diffs.snapshots import Snapshot, Snapshots
from hall.git.job_owner import STOP_SIGNALS
from hall.git.layout import records_folder
from hall.git.removal import delete
from hall.git.repository import Repository, locked
from hall.git.worktree import ManagedWorktree
from hall.protocol.overlaps import ScanRequest, ScanResult, Source
from raider_worker.protocol.errors import RaiderError
from raider_worker.system.processes import adopt_orphans, end_descendants, replace_environment

_PREFIX = "overlaps_"  # no agent's worktree has an underscore
_BUSY_SECONDS = 0.2  # of a scan, after which busy worktrees are left for the next one


class Scanner:
    def __init__(self, repository: Repository, folder: Path) -> None:
        self._repository = repository
        self._snapshots = Snapshots(repository, folder)
        self._finder = OverlapFinder(self._snapshots.git)
        self._commit_at = cache(repository.git.commit_at)  # for ids only
        self._known: dict[str, Snapshot] = {}
        self._read_at: dict[str, float] = {}  # lacks those whose last change has not been read

    def scan(self, request: ScanRequest) -> ScanResult:
        problems = []
        for source in request.sources:
            if source.state == "changed":
                self._read_at.pop(source.name, None)
        deadline = time.monotonic() + _BUSY_SECONDS
        for source in sorted(request.sources, key=lambda source: self._read_at.get(source.name, 0)):
            if source.name not in self._read_at or (source.state == "busy" and time.monotonic() < deadline):
                problems += self._read(source)
        pairs = combinations(self._works(request), 2)
        return ScanResult([overlap for pair in pairs for overlap in self._finder.between(*pair)], problems)

    def _read(self, source: Source) -> list[str]:
        """Keeps the last snapshot if there is no new one, or else takes the branch's commits."""
        name, problems = source.name, []
        worktree = ManagedWorktree(self._repository, name)
        if not worktree.exists:
            self._known.pop(name, None)
        try:
            snapshot = self._snapshots.take(worktree, is_busy=source.state == "busy")
        except (RaiderError, OSError) as error:
            snapshot = None
            if source.state != "busy" and ManagedWorktree(self._repository, name).exists:
                problems.append(to_utf8(f"cannot read the worktree {name}: {error}"))
        if snapshot:
            self._read_at[name] = time.monotonic()
        if snapshot := snapshot or self._known.get(name) or self._snapshots.of_branch(worktree):
            self._known[name] = snapshot
        return problems

    def _works(self, request: ScanRequest) -> Iterator[Work]:
        tip, head_of = cache(self._repository.tip), cache(self._repository.head_of)
        shared = [*map(self._commit_at, request.upstream)]
        for source in request.sources:
            if snapshot := self._known.get(source.name):
                upstream = filter(None, [tip(source.target), head_of(source.parent, source.target), *shared])
                yield Work(source.name, snapshot, tuple(dict.fromkeys(upstream)))


@contextmanager
def scanner_for(repository: Repository, tree: str) -> Iterator[Scanner]:
    """Also removes the folders that killed scanners have left."""
    records = records_folder(repository.root)
    for stale in records.glob(f"{_PREFIX}*/"):
        with suppress(RaiderError, OSError), locked(repository.root, stale.name, None):
            delete(stale)
    with repository.lock(_PREFIX + tree):
        delete(folder := records / (_PREFIX + tree))
        try:
            yield Scanner(repository, folder)
        finally:
            delete(folder)


def main() -> None:
    adopt_orphans()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit())
    scanner = None
    with socket.socket(fileno=os.dup(0)) as hall, ExitStack() as stack, suppress(ConnectionError):
        stack.callback(end_descendants)
        for line in hall.makefile("rb"):
            request = msgspec.json.decode(line, type=ScanRequest)
            replace_environment(request.environment)
            try:
                scanner = scanner or stack.enter_context(scanner_for(Repository(Path.cwd()), sys.argv[1]))
                result = scanner.scan(request)
            except (RaiderError, OSError) as error:
                result = ScanResult([], [to_utf8(error)])
            hall.sendall(msgspec.json.encode(result) + b"\n")


if __name__ == "__main__":
    main()
