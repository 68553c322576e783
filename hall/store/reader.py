"""Read-only queries on the store."""

import json
import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from hall.core.agent_states import LIVE
from hall.core.flat_records import CallRecord, MailRecord
from hall.core.records import Agent, Tree
from hall.core.tasks import Task
from hall.store import spend
from hall.store.schema import ISOLATED, OPEN_PULL_REQUEST, TABLES, has_tables, store_errors, store_path
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import RaiderError, UsageError
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.settings import Settings

PAGE_BYTES = 256 * 1024
_IN_SESSIONS = "session IN (SELECT value FROM json_each(?))"

T = TypeVar("T")


class StoredEvent(NamedTuple):
    seq: int
    lead: str
    agent: str
    type: str
    upto: int
    data: bytes


class Reader:
    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db = db
        self._path = path

    def agents(self, *states: str) -> list[Agent]:
        """The agents in these states, or all agents. Parents come before their children."""
        where = f"state IN ({', '.join('?' * len(states))})" if states else "1"
        return _leads_first(self._agents(where, *states))

    def agent(self, agent_id: str) -> Agent | None:
        return self._newest("id = ?", agent_id)

    def newest_of_session(self, session: str) -> Agent | None:
        return self._newest("session = ?", session)

    def newest_of_slot(self, name: str) -> Agent | None:
        return self._newest("name = ? AND parent IS NULL", name)

    def unfinished_of_slot(self, name: str) -> list[Agent]:
        where = "+name = ? AND parent IS NULL AND state IN (?, ?, ?, ?)"
        return self._agents(where, name, *LIVE, "interrupted")

    def interrupted_leads(self, name: str | None = None) -> list[Agent]:
        where = "state = 'interrupted' AND parent IS NULL"
        leads = self._agents(where) if name is None else self._agents(f"{where} AND +name = ?", name)
        return _leads_first(leads)

    def slots(self) -> list[str]:
        """The slots that have ever had a mission."""
        names = self._column("SELECT DISTINCT name FROM agents WHERE parent IS NULL ORDER BY name")
        return [name for name in names if (lead := self.newest_of_slot(name)) and lead.slot]

    def session_of_slot(self, name: str) -> str | None:
        return next(iter(self._column("SELECT session FROM slots WHERE name = ?", name)), None)

    def open_records(self, owner: str, kind: type[T]) -> list[T]:
        """A service's records that are not closed, oldest first."""
        query = "SELECT data FROM chat_messages WHERE bot = ? AND data IS NOT NULL ORDER BY number"
        return self._decoded(kind, query, owner)

    def open_record(self, owner: str, record_id: str, kind: type[T]) -> T | None:
        query = "SELECT data FROM chat_messages WHERE bot = ? AND id = ? AND data IS NOT NULL"
        return next(iter(self._decoded(kind, query, owner, record_id)), None)

    def has_mail(self, agent_id: str, mail_id: str) -> bool:
        return bool(self._column("SELECT 1 FROM letters WHERE agent = ? AND id = ?", agent_id, mail_id))

    def with_open_pull_request(self) -> list[Agent]:
        return self._agents(OPEN_PULL_REQUEST)

    def replies(self, agent_id: str) -> dict[str, str]:
        """The agent's replies to whoever started it, in order and by call."""
        calls = self._decoded(CallRecord, "SELECT data FROM calls WHERE agent = ? ORDER BY rowid", agent_id)
        return {call.key: call.reply for call in calls if call.reply is not None}

    def agents_of_sessions(self, sessions: list[str]) -> list[Agent]:
        return self._agents(_IN_SESSIONS, json.dumps(sessions))

    def slots_of_sessions(self, sessions: list[str]) -> list[str]:
        return self._column(f"SELECT name FROM slots WHERE {_IN_SESSIONS}", json.dumps(sessions))

    def require_unneeded(self, sessions: list[str]) -> None:
        """Raises if a tree with these sessions is unfinished, since any of its agents may message another."""
        where = f"state IN (?, ?, ?, ?) AND tree IN (SELECT tree FROM agents WHERE {_IN_SESSIONS})"
        for agent in self._agents(where, *LIVE, "interrupted", json.dumps(sessions)):
            raise RaiderError(
                f"session {sessions[0]} is still needed: {agent.label} is {agent.state}. "
                f"Let it finish, or end it with `hall kill {agent.id}`"
            )

    def has_name(self, name: str) -> bool:
        return self._newest("name = ?", name) is not None

    def find(self, reference: str) -> Agent:
        """Finds an agent by id, name or session. Of several, prefers the live one, then the newest."""
        if agent := self.agent(reference):
            return agent
        column, value = self._resolve_reference(reference)
        live = _leads_first(self._agents(f"+{column} = ? AND state IN (?, ?, ?)", value, *LIVE))
        if len(live) > 1 and not all(agent.slot for agent in live):
            raise _ambiguous(reference, live)
        return live[0] if live else self._agents(f"{column} = ?", value, order="number DESC LIMIT 1")[0]

    def find_one(self, reference: str, *tests: Callable[[Agent], bool]) -> Agent:
        """Like `find`, but never guesses: for commands that change something.

        The candidates are the agents that pass the earliest test that any of them passes, or else all.
        """
        if agent := self.agent(reference):
            return agent
        column, value = self._resolve_reference(reference)
        named = self._agents(f"{column} = ?", value)
        candidates = next(filter(None, (list(filter(test, named)) for test in tests)), named)
        if len(candidates) == 1:
            return candidates[0]
        if all(agent.slot and not agent.branch for agent in candidates):  # they continue one conversation
            return self.find(reference)
        raise _ambiguous(reference, candidates)

    def tree(self, tree_id: str) -> Tree:
        """Loads a tree with its agents, their roles, inboxes and calls, and its board."""
        from raider_worker.protocol.role import Role

        tree = self._with_board(tree_id)
        for data, role in self._of_tree("agents.data, t.data", "roles", tree_id, "agents.number"):
            tree.add(self._decode(data, Agent), self._decode(role, Role))
        for agent_id, mail_id, data in self._of_tree("agent, t.id, t.data", "letters", tree_id, "t.number"):
            agent = tree.agents[agent_id]
            agent.mail_ids.add(mail_id)
            if data is not None:
                agent.inbox[mail_id] = MailRecord(agent_id, self._decode(data, Mail))
        for (data,) in self._of_tree("t.data", "calls", tree_id, "agents.number"):
            call = self._decode(data, CallRecord)
            tree.agents[call.agent].calls[call.key] = call
        return tree

    def outline(self, tree_id: str) -> Tree:
        """Loads enough of a tree to display it: its board and its agents' own records."""
        tree = self._with_board(tree_id)
        tree.agents = {agent.id: agent for agent in self._agents("tree = ?", tree_id)}
        return tree

    def recent_trees(self, count: int) -> list[str]:
        """The live trees, and at least the `count` that started last and the `count` that ended last."""
        ends = "SELECT lead FROM events WHERE type = 'run.finished' GROUP BY lead ORDER BY max(seq) DESC"
        query = f"""
            SELECT tree FROM agents WHERE state IN (?, ?, ?)
            UNION SELECT * FROM (SELECT tree FROM agents WHERE parent IS NULL ORDER BY number DESC LIMIT ?)
            UNION SELECT tree FROM agents WHERE id IN ({ends} LIMIT ?)
        """
        return self._column(query, *LIVE, count, count)

    def trees_to_report(self, since: float) -> list[str]:
        """The trees that were active since then, are unfinished, or have kept a branch."""
        query = f"""
            SELECT tree FROM agents WHERE state IN (?, ?, ?, 'interrupted') OR {_field("last_activity")} >= ?
            OR {_field("branch.state")} = 'kept' OR {OPEN_PULL_REQUEST} GROUP BY tree ORDER BY min(number)
        """
        return self._column(query, *LIVE, since)

    def count_leads(self) -> int:
        return int(self._column("SELECT count() FROM agents WHERE parent IS NULL")[0])

    def count_failed_leads(self, since: float) -> int:
        where = f"state = 'failed' AND parent IS NULL AND {_field('last_activity')} >= ?"
        return int(self._column(f"SELECT count() FROM agents WHERE {where}", since)[0])

    def spent(self, since: float) -> spend.Spent:
        with store_errors("read", self._path):
            return spend.total_since(self._db, since)

    def spent_by_lead(self, since: float) -> dict[str, spend.Spent]:
        with store_errors("read", self._path):
            return spend.by_lead_since(self._db, since)

    def newest_board(self) -> str | None:
        """The tree whose tasks changed last."""
        return next(iter(self._column("SELECT tree FROM tasks ORDER BY rowid DESC LIMIT 1")), None)

    def workflow(self, agent_id: str) -> str | None:
        """The file that the agent runs, if it is a workflow."""
        query = f"SELECT {_field('workflow')} FROM roles WHERE agent = ?"
        return next(iter(self._column(query, agent_id)), None)

    def settings(self, tree_id: str) -> Settings:
        return self._tree_record(tree_id).settings

    def target(self, tree_id: str) -> str | None:
        return self._tree_record(tree_id).target

    def isolated(self) -> list[Agent]:
        """The agents that have or have had a worktree."""
        return self._agents(ISOLATED)

    def events(self, after: int, lead: str | None = None) -> list[StoredEvent]:
        """The next page of events: of one lead and all below it, or of the whole Hall."""
        page: list[StoredEvent] = []
        size = 0
        for event in self._events(after, lead):
            page.append(event)
            if (size := size + len(event.data)) >= PAGE_BYTES:
                break
        return page

    def events_of(self, agent: Agent, after: int) -> Iterator[StoredEvent]:
        query = "SELECT * FROM events WHERE lead = ? AND agent = ? AND seq > ? ORDER BY seq"
        return map(StoredEvent._make, self._rows(query, agent.lead_id, agent.id, after))

    def last_seq(self) -> int:
        return next((seq for (seq,) in self._rows("SELECT seq FROM events ORDER BY seq DESC LIMIT 1")), 0)

    def last_end(self, lead: str) -> int:
        """The `seq` with which the lead's last finished run ended, or 0."""
        query = "SELECT seq FROM events WHERE lead = ? AND type = 'run.finished' ORDER BY seq DESC LIMIT 1"
        return next((seq for (seq,) in self._rows(query, lead)), 0)

    def _resolve_reference(self, reference: str) -> tuple[str, str]:
        """The column and the value by which agents are found. A session's id may be shortened."""
        if self.has_name(reference):
            return "name", reference
        query = """
            SELECT DISTINCT session FROM agents WHERE length(?1) >= 4
            AND (instr(session, ?1) = 1 OR substr(session, -length(?1) - 1) = '-' || ?1) LIMIT 2
        """
        match self._column(query, well_formed(reference)):
            case [session]:
                return "session", session
            case [first, second]:
                raise UsageError(f"'{reference}' matches several sessions, such as {first} and {second}")
        raise UsageError(f"no agent has the id or name '{reference}'; `hall ps --all` lists them")

    def _tree_record(self, tree_id: str) -> Tree:
        [tree] = self._decoded(Tree, "SELECT data FROM trees WHERE id = ?", tree_id)
        return tree

    def _with_board(self, tree_id: str) -> Tree:
        tree = self._tree_record(tree_id)
        for task in self._decoded(Task, "SELECT data FROM tasks WHERE tree = ? ORDER BY id", tree_id):
            tree.board.add(task)
        return tree

    def _events(self, after: int, lead: str | None) -> Iterable[StoredEvent]:
        where, values = ("lead = ? AND seq > ?", [lead, after]) if lead else ("seq > ?", [after])
        return map(StoredEvent._make, self._rows(f"SELECT * FROM events WHERE {where} ORDER BY seq", *values))

    def _agents(self, where: str, *values: str, order: str = "number") -> list[Agent]:
        query = f"SELECT data FROM agents WHERE {where} ORDER BY {order}"
        return self._decoded(Agent, query, *map(well_formed, values))

    def _newest(self, where: str, value: str) -> Agent | None:
        return next(iter(self._agents(where, value, order="number DESC LIMIT 1")), None)

    def _of_tree(self, columns: str, table: str, tree_id: str, order: str) -> Iterator[Any]:
        # CROSS fixes the order of the loops, so that the tree's index is where the search starts.
        join = f"agents CROSS JOIN {table} AS t ON t.agent = agents.id"
        return self._rows(f"SELECT {columns} FROM {join} WHERE tree = ? ORDER BY {order}", tree_id)

    def _rows(self, query: str, *values: object) -> Iterator[Any]:
        with store_errors("read", self._path):
            yield from iter(self._db.execute(query, values).fetchone, None)

    def _column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self._rows(query, *values)]

    def _decoded(self, kind: type[T], query: str, *values: object) -> list[T]:
        return [self._decode(data, kind) for (data,) in self._rows(query, *values)]

    def _decode(self, data: bytes, kind: type[T]) -> T:
        with store_errors("read", self._path):
            return msgspec.json.decode(data, type=kind)


def _field(path: str) -> str:
    return f"json_extract(CAST(data AS TEXT), '$.{path}')"


def _ambiguous(reference: str, agents: list[Agent]) -> UsageError:
    listed = ", ".join(
        f"{agent.id} ({agent.state}: {' '.join(agent.description.split())[:40]})" for agent in agents[-10:]
    )
    return UsageError(f"'{reference}' could mean {len(agents)} agents; give an id: {listed}")


def _leads_first(agents: list[Agent]) -> list[Agent]:
    """Sorts leads by the start of their runs, which is their order in a slot."""
    return sorted(agents, key=lambda agent: math.inf if agent.parent_id else agent.started)


@contextmanager
def read_store(root: Path) -> Iterator[Reader]:
    """Opens a consistent snapshot of the store, or an empty store if no Hall has ever run."""
    path = store_path(root)
    with ExitStack() as stack:
        with store_errors("read", path):
            address = f"{path.absolute().as_uri()}?mode=rw" if path.exists() else ":memory:"
            db = stack.enter_context(closing(sqlite3.connect(address, uri=True, isolation_level=None)))
            if _lacks_shared_memory(db):
                db.close()
                db = stack.enter_context(closing(sqlite3.connect(address, uri=True, isolation_level=None)))
                db.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the WAL index in private memory
            db.execute("BEGIN")
        if not has_tables(db, path):
            db = stack.enter_context(closing(sqlite3.connect(":memory:")))
            db.executescript(TABLES)
        yield Reader(db, path)


def _lacks_shared_memory(db: sqlite3.Connection) -> bool:
    """The first connection creates a file for the WAL index, which fails on a full disk."""
    try:
        db.execute("PRAGMA user_version")
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith("SQLITE_IOERR_SHM"):
            raise
        return True
    return False
