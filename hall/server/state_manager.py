"""Applies events to the core, commits their effects to the store, and only then carries them out."""

import gc
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import anyio

from hall.config.credentials import Credentials, resolve_credentials
from hall.core import events
from hall.core.agent_states import LIVE
from hall.core.flat_records import SlotRecord
from hall.core.machine import HallCore
from hall.core.records import Agent, Merge, Record, Tree
from hall.protocol.accounting import HallLimits
from hall.protocol.caller import Caller
from hall.store.writer import Store
from raider_worker.protocol import stream
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.tool_calls import Result
from raider_worker.sessions.store import SessionStore

log = logging.getLogger(__name__)


class InconsistentState(BaseException):
    """An event was only partly applied. It is no `Exception`, since the Hall must exit."""


@contextmanager
def _all_or_nothing() -> Iterator[None]:
    try:
        yield
    except events.RefusedError:
        raise
    except Exception as error:
        raise InconsistentState from error


def _depends_on_store(action: events.Action, aborted: set[Merge | Agent]) -> Agent | None:
    """The agent that must wait until the action's record is saved. Stopping never waits."""
    match action:
        case events.LaunchWorker() if action.agent.ending is None:
            return action.agent
        case events.ReplyToWorker(body=Result(is_error=False)):  # a Hall tool that failed changed nothing
            return action.agent
        case events.StartMerge() if action.merge not in aborted:
            return action.merge.author
        case events.PublishBranch() if action.lead not in aborted:
            return action.lead
    return None


class StateManager:
    def __init__(self, root: Path) -> None:
        self.core = HallCore()
        self.store = Store(root)
        self.core.day = self.store.last_day(time.time())
        self.session_store = SessionStore(root)
        self.credentials: dict[str, Credentials] = {}  # of the live trees, and in memory only
        self.core.environment_of = self._environment_of
        self.carry_out: Callable[[events.Action], None] = lambda _: None
        self.on_flush: Callable[[set[str]], None] = lambda _: None
        self.records_for: Callable[[Agent, stream.StreamEvent], Iterable[Record]] = lambda *_: ()
        self._actions: list[events.Action] = []
        self._held: list[events.Action] = []  # until the store can be written
        self._warned: set[str] = set()  # agents already warned about the held actions
        self._updated_leads: set[str] = set()  # the leads that have new events
        self._flush_needed = anyio.Event()
        self._has_unloaded = False

    @property
    def store_problem(self) -> str | None:
        return self.store.problem

    def set_limits(self, limits: HallLimits) -> None:
        if limits != self.core.limits:
            self.apply(events.LimitsChanged(limits))

    def recover(self) -> None:
        for tree_id in dict.fromkeys(agent.tree_id for agent in self.store.agents(*LIVE)):
            self.apply(events.TreeRecovered(self.store.tree(tree_id)))
        self.flush()

    @_all_or_nothing()
    def apply(self, event: events.Event) -> None:
        now = time.time()
        for effect in self.core.handle(event, now):
            match effect:
                case events.SaveRecord():
                    self.store.save(effect.record)
                case events.PublishEvent():
                    self._publish(effect, now)
                case events.UnloadTree():
                    self.credentials.pop(effect.tree.id, None)
                    self._has_unloaded = True
                case _:
                    self._actions.append(effect)
        self._flush_needed.set()

    @_all_or_nothing()
    def flush(self, *, durable: bool = False) -> None:
        """If the commit fails, actions that a restart would repeat wait for one that succeeds."""
        problem = self.store.problem
        self.store.commit(durable=durable)
        if self.store.problem != problem:
            log.error(self.store.problem or "the store can be written again")
        actions, self._actions, self._held = [*self._held, *self._actions], [], []
        if self.store.problem:
            actions = self._hold_back(actions, self.store.problem)
        else:
            self._warned.clear()
        updated_leads, self._updated_leads = self._updated_leads, set()
        for action in actions:
            self.carry_out(action)
        self.on_flush(updated_leads)

    async def keep_flushing(self) -> None:
        """Events that arrive together share a commit."""
        while True:
            await self._flush_needed.wait()
            self._flush_needed = anyio.Event()
            self.flush()

    def free_ended_trees(self) -> None:
        """Trees and agents form cycles, so thousands would pile up before the next full collection."""
        if self._has_unloaded:
            self._has_unloaded = False
            gc.collect()

    def flush_or_raise(self, prefix: str = "", *, durable: bool = False) -> None:
        self.flush(durable=durable)
        if self.store.problem:
            raise RaiderError(prefix + self.store.problem)

    def require_store(self) -> None:
        self.flush_or_raise("no new work is accepted: ")

    def agent(self, agent_id: str) -> Agent | None:
        if agent_id in self.core.live:
            return self.core.live[agent_id]
        self.flush_or_raise()  # or the store would be out of date
        if (stored := self.store.agent(agent_id)) is None:
            return None
        return (self.core.trees.get(stored.tree_id) or self.store.tree(stored.tree_id)).agents[agent_id]

    def known_agent(self, agent_id: str) -> Agent:
        if (agent := self.agent(agent_id)) is None:
            raise RaiderError(f"no agent has the id {agent_id}")
        return agent

    def slot_session(self, name: str, fresh: str) -> str:
        """The session that a slot's missions share; `fresh` becomes it if there is none."""
        if (session := self.store.session_of_slot(name)) is None:
            self.apply(events.RecordChanged(SlotRecord(name, fresh)))
        return session or fresh

    def backlog(self, slot: str | None = None) -> Iterator[Agent]:
        """The detached leads that are interrupted, oldest first: all, or those of one slot.

        Missions share a tree, so each tree is loaded once.
        """
        self.require_store()
        load = cache(self.store.tree)
        for lead in self.store.interrupted_leads(slot):
            if not lead.attached and (slot is None or lead.slot):
                yield (self.core.trees.get(lead.tree_id) or load(lead.tree_id)).agents[lead.id]

    def apply_for(self, caller: Caller, tree: Tree, engines: Iterable[str], event: events.Event) -> None:
        """Applies an event that may start a tree, which then uses the caller's keys and environment."""
        credentials = self.credentials.get(tree.id) or resolve_credentials(tree.settings, caller, engines)
        self.apply_with(tree.id, credentials, event)

    def apply_with(self, tree_id: str, credentials: Credentials, event: events.Event) -> None:
        """Sets the tree's credentials first, since `records_for` may need them."""
        self.credentials[tree_id] = credentials
        try:
            self.apply(event)
        finally:
            if tree_id not in self.core.trees:
                self.credentials.pop(tree_id, None)

    def _environment_of(self, tree_id: str) -> object:
        """What a git job takes from the tree's credentials, including the secrets that it redacts."""
        if (credentials := self.credentials.get(tree_id)) is None:
            return tree_id
        return dict(credentials.environment), credentials.umask, set(credentials.fingerprints)

    def _hold_back(self, actions: list[events.Action], problem: str) -> list[events.Action]:
        """Holds the actions that need the store, and returns the rest."""
        ready = []
        aborted: set[Merge | Agent] = {each.merge for each in actions if isinstance(each, events.AbortMerge)}
        aborted |= {each.lead for each in actions if isinstance(each, events.AbortPublishing)}
        for action in actions:
            if (agent := _depends_on_store(action, aborted)) is None:
                ready.append(action)
                continue
            self._held.append(action)
            if agent.id not in self._warned:
                self._warned.add(agent.id)
                message = f"it waits until its state can be saved: {problem}"
                self._publish(events.PublishEvent(agent, stream.AgentWarning(message)), time.time())
        return ready

    def _publish(self, publish: events.PublishEvent, now: float) -> None:
        agent, event = publish.agent, publish.event
        if isinstance(event, stream.RunFinished):
            event.session = self.session_store.describe(agent.session)
        try:
            self.store.add_event(agent, event, now)
        except (RecursionError, UnicodeEncodeError) as error:
            log.warning("a %s event of %s is left out: %s", type(event).__name__, agent.id, error)
        self._updated_leads.add(agent.lead_id)
        for record in self.records_for(agent, event):  # so that they are committed with the event
            self.store.save(record)
