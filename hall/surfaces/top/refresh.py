"""Schedules snapshots: soon after an event, every second otherwise, and at once for a new selection."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio

from hall.client.client import Client, open_client
from hall.protocol.requests import EventBatch, Status, WatchEvents
from hall.surfaces.top.reader import SnapshotReader
from hall.surfaces.top.view_state import Snapshot
from raider_worker.protocol.errors import RaiderError

_QUIET_SECONDS = 1.0
_PACE_SECONDS = 0.1
_BACKOFF_FACTOR = 8  # times the last snapshot's cost, so that a flood of events leaves CPU for the agents


class Refresher:
    def __init__(self, root: Path) -> None:
        self.status = Status()
        self._root = root
        self._selected: str | None = None
        self._asked = 0.0
        self._pause: anyio.CancelScope | None = None

    def select(self, agent_id: str | None) -> None:
        if agent_id != self._selected and self._pause:
            self._pause.cancel()
        self._selected = agent_id

    async def run(self, show: Callable[[Snapshot], None]) -> None:
        reader, due = SnapshotReader(self._root), 0.0
        async with open_client(self._root) as client:
            while True:
                self._pause = anyio.CancelScope()
                began, transcript_only = time.process_time(), anyio.current_time() < due
                snapshot = await anyio.to_thread.run_sync(
                    _read_snapshot, reader, self._selected, transcript_only
                )
                show(snapshot)
                if not transcript_only:
                    rest = max(_BACKOFF_FACTOR * (time.process_time() - began), _PACE_SECONDS)
                    due = anyio.current_time() + min(rest, _QUIET_SECONDS)
                with self._pause, anyio.move_on_after(_QUIET_SECONDS):
                    await self._wait_for_events(client, snapshot)
                    await anyio.sleep_until(due)

    async def _wait_for_events(self, client: Client, snapshot: Snapshot) -> None:
        """Neither request starts a Hall or keeps it alive. The events are read later, with the records."""
        with suppress(RaiderError):
            if self.status.pid != snapshot.hall or time.monotonic() - self._asked >= _QUIET_SECONDS:
                self.status, self._asked = await client.status(), time.monotonic()
            if not snapshot.problem:
                await client.ask(WatchEvents(snapshot.seq, shown=self._selected), EventBatch)
                return
        await anyio.sleep_forever()


def _read_snapshot(reader: SnapshotReader, selected: str | None, transcript_only: bool) -> Snapshot:
    try:
        return reader.read(selected, transcript_only=transcript_only)
    except RaiderError as error:
        return Snapshot(problem=str(error))
