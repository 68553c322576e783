"""Long polls for events. Clients pull their events, so one that stops reading costs nothing."""

import sqlite3
from collections import defaultdict
from dataclasses import dataclass

import anyio
from msgspec import Raw

from hall.protocol.requests import EventBatch, WatchEvents
from hall.server.router import Request, Router
from hall.server.state_manager import StateManager
from hall.store.reader import PAGE_BYTES
from raider_worker.protocol.errors import RaiderError

_FOLLOWER_TIMEOUT = 10


@dataclass(frozen=True)
class _Watcher:
    request: Request
    lead: str | None
    agent: str | None
    after: int | None  # None to wait only for the agent's end


class EventWatchers:
    def __init__(self, manager: StateManager, router: Router) -> None:
        self._manager = manager
        self._router = router
        # By lead, then at most one of each kind for a peer.
        self._watchers: defaultdict[str | None, dict[tuple[bytes, bool], _Watcher]] = defaultdict(dict)
        self._expected: set[bytes] = set()  # followers that have yet to request their next page
        self._followed: dict[bytes, str] = {}  # by peer

    def expect(self, peer: bytes) -> None:
        self._expected.add(peer)

    async def wait_for_followers(self) -> None:
        with anyio.move_on_after(_FOLLOWER_TIMEOUT):
            while any(map(self._router.is_connected, self._expected)):
                await anyio.sleep(0.05)

    def add(self, request: Request, watch: WatchEvents) -> None:
        self._expected.discard(request.peer)
        self._manager.flush()
        if watch.lead is not None and watch.agent is None and self._manager.agent(watch.lead) is None:
            raise RaiderError(f"no agent has the id {watch.lead}")
        if (agent := self._manager.core.live.get(watch.agent or "")) and agent.lead_id != watch.lead:
            raise RaiderError(f"the lead of {agent.id} is {agent.lead_id}")
        followed = watch.shown or watch.agent or watch.lead
        if followed and followed != self._followed.get(request.peer):
            self._set_followed(self._followed | {request.peer: followed})
        self._add(_Watcher(request, watch.lead, watch.agent, watch.after))

    def add_end(self, request: Request, lead: str, agent: str) -> None:
        self._add(_Watcher(request, lead, agent, None))

    def on_events(self, leads: set[str]) -> None:
        for lead in (*leads, None) if leads else ():
            for watcher in self._watchers.pop(lead, {}).values():
                self._add(watcher)

    def drop_disconnected(self) -> None:
        self._expected = set(filter(self._router.is_connected, self._expected))
        self._set_followed(
            {peer: agent for peer, agent in self._followed.items() if self._router.is_connected(peer)}
        )
        for lead, watchers in list(self._watchers.items()):
            self._watchers[lead] = {
                key: watcher for key, watcher in watchers.items() if self._router.is_connected(key[0])
            }
            if not self._watchers[lead]:
                del self._watchers[lead]

    def _set_followed(self, followed: dict[bytes, str]) -> None:
        self._followed, self._manager.core.followed = followed, set(followed.values())

    def _add(self, watcher: _Watcher) -> None:
        ended = watcher.agent is not None and watcher.agent not in self._manager.core.live
        try:
            page = [] if watcher.after is None else self._manager.store.events(watcher.after, watcher.lead)
        except sqlite3.Error as error:
            watcher.request.fail(RaiderError(f"cannot read the store: {error}"))
            return
        if not page and not ended:
            self._watchers[watcher.lead][watcher.request.peer, watcher.after is None] = watcher
        elif watcher.after is None:
            watcher.request.reply(None)
        else:
            is_final = ended and sum(len(event.data) for event in page) < PAGE_BYTES
            after = page[-1].seq if page else watcher.after
            watcher.request.reply(EventBatch([Raw(event.data) for event in page], after, is_final))
            if watcher.agent is not None and not is_final:
                self.expect(watcher.request.peer)
