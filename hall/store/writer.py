"""Writes the store. Changes are buffered in memory until a commit succeeds."""

import sqlite3
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.json import encode
from msgspec.structs import astuple

from hall.core.flat_records import (
    CallRecord,
    MailRecord,
    ReportedRecord,
    RoleRecord,
    ServiceRecord,
    SlotRecord,
    SpendRecord,
)
from hall.core.records import Agent, Record, Tree
from hall.core.tasks import Task
from hall.protocol.accounting import DAY_SECONDS, LastDay
from hall.store import spend
from hall.store.reader import Reader, StoredEvent
from hall.store.schema import ADD_INDEXES, TABLES, describe_error, has_tables, store_errors, store_path
from raider_worker.protocol import stream
from raider_worker.system.state_folders import private_opener

MAX_EVENT_BYTES = 32 * 2**20
_PRUNE_BYTES = 2**20

_SETTINGS = """
PRAGMA synchronous = NORMAL; PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8388608;
PRAGMA busy_timeout = 1000;
"""
_SAVE_AGENT = """
INSERT INTO agents (id, tree, parent, name, session, state, data) VALUES (?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (id) DO UPDATE SET session = excluded.session, state = excluded.state, data = excluded.data
"""
# Setting an indexed column rewrites the index's page even if the value is the same, and so does a REPLACE.
_SAVE_AGENT_DATA = "UPDATE agents SET data = ? WHERE id = ? AND session IS ? AND state = ?"
_SAVE_TREE = "INSERT INTO trees VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET data = excluded.data"
_SAVE_MAIL = """
INSERT INTO letters (agent, id, data) VALUES (?, ?, ?)
ON CONFLICT (agent, id) DO UPDATE SET data = excluded.data
"""
_ADD_RECORD = "INSERT OR IGNORE INTO chat_messages (data, bot, id) VALUES (?, ?, ?)"
_UPDATE_RECORD = "UPDATE chat_messages SET data = ? WHERE bot = ? AND id = ?"
# Only recent ids are needed to detect a message that is delivered again.
_FORGET_CLOSED = """
DELETE FROM chat_messages WHERE data IS NULL AND number < (SELECT max(number) FROM chat_messages) - 10000
"""
_PRUNE = "DELETE FROM events WHERE seq < (SELECT seq FROM events WHERE upto >= ? ORDER BY seq LIMIT 1)"


class Store(Reader):
    def __init__(self, root: Path) -> None:
        self.problem: str | None = None  # why the last commit failed
        path = store_path(root)
        with store_errors("write", path), ExitStack() as on_error:
            open(path, "ab", opener=private_opener).close()
            db = on_error.enter_context(closing(sqlite3.connect(path, isolation_level=None, timeout=10)))
            db.executescript(_SETTINGS + ("" if has_tables(db, path) else TABLES) + ADD_INDEXES)
            spend.prepare(db)
            last = db.execute("SELECT seq, upto FROM events ORDER BY seq DESC LIMIT 1").fetchone()
            on_error.pop_all()
        super().__init__(db, path)
        self.seq: int = last[0] if last else 0
        self._upto: int = last[1] if last else 0
        self._pruned_at = 0
        self._records: dict[int, Record] = {}
        # While commits fail, these are newer than the file, and the core may have unloaded them.
        self._unsaved_agents: dict[str, Agent] = {}
        self._unsaved_trees: dict[str, Tree] = {}
        self._unsaved_slots: dict[str, str | None] = {}
        self._unsaved_events: deque[StoredEvent] = deque()

    def save(self, record: Record) -> None:
        self._records[id(record)] = record
        if isinstance(record, Agent):
            self._unsaved_agents[record.id] = record
            self._unsaved_trees[record.tree_id] = record.tree
        elif isinstance(record, SlotRecord):
            self._unsaved_slots[record.name] = record.session

    def agent(self, agent_id: str) -> Agent | None:
        return self._unsaved_agents.get(agent_id) or super().agent(agent_id)

    def tree(self, tree_id: str) -> Tree:
        return self._unsaved_trees.get(tree_id) or super().tree(tree_id)

    def last_day(self, now: float) -> LastDay:
        with store_errors("read", self._path):
            return LastDay(spend.timeline_since(self._db, now - DAY_SECONDS))

    def add_event(self, agent: Agent, event: stream.StreamEvent, time: float) -> None:
        self.seq += 1
        stamped = stream.stamp(event, agent.id, time, self.seq)
        kind, data = stamped["type"], encode(stamped)
        self._upto += len(data)
        self._unsaved_events.append(StoredEvent(self.seq, agent.lead_id, agent.id, kind, self._upto, data))

    def session_of_slot(self, name: str) -> str | None:
        return self._unsaved_slots[name] if name in self._unsaved_slots else super().session_of_slot(name)

    def commit(self, *, durable: bool = False) -> bool:
        """Any commit survives a crash of the Hall; a `durable` one also a power cut."""
        if not (self._records or self._unsaved_events):
            return True
        try:
            if durable:
                self._db.execute("PRAGMA synchronous = FULL")
            with self._db:
                self._write()
        except sqlite3.Error as error:
            self.problem = describe_error("write", self._path, error)
            while self._unsaved_events and self._upto - self._unsaved_events[0].upto > MAX_EVENT_BYTES:
                self._unsaved_events.popleft()
            return False
        finally:
            if durable:
                self._db.execute("PRAGMA synchronous = NORMAL")
        self.problem = None
        for unsaved in (self._records, self._unsaved_agents, self._unsaved_trees, self._unsaved_slots):
            unsaved.clear()
        self._unsaved_events.clear()
        return True

    def close(self) -> None:
        self._db.close()

    def _write(self) -> None:
        self._db.execute("BEGIN IMMEDIATE")
        for record in self._records.values():
            if isinstance(record, Agent):
                self._write_agent(record)
            else:
                self._db.execute(*_statement(record))
        if any(isinstance(each, ServiceRecord) and each.data is None for each in self._records.values()):
            self._db.execute(_FORGET_CLOSED)
        self._db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", self._unsaved_events)
        if self._upto - self._pruned_at > _PRUNE_BYTES:
            self._db.execute(_PRUNE, (self._upto - MAX_EVENT_BYTES,))
            spend.prune(self._db)
            self._pruned_at = self._upto

    def _write_agent(self, agent: Agent) -> None:
        data = encode(agent)
        if not self._db.execute(_SAVE_AGENT_DATA, (data, agent.id, agent.session, agent.state)).rowcount:
            keys = (agent.id, agent.tree_id, agent.parent_id, agent.name, agent.session, agent.state)
            self._db.execute(_SAVE_AGENT, (*keys, data))

    def _events(self, after: int, lead: str | None) -> Iterable[StoredEvent]:
        yield from super()._events(after, lead)
        yield from (e for e in self._unsaved_events if e.seq > after and lead in (None, e.lead))


def _statement(record: Record) -> tuple[str, tuple[object, ...]]:
    match record:
        case Tree():
            return _SAVE_TREE, (record.id, encode(record))
        case RoleRecord():
            return "INSERT OR REPLACE INTO roles VALUES (?, ?)", (record.agent, encode(record.role))
        case MailRecord():
            data = None if record.delivered else encode(record.mail)
            return _SAVE_MAIL, (record.to, record.mail.id, data)
        case CallRecord():
            return "INSERT OR REPLACE INTO calls VALUES (?, ?, ?)", (record.agent, record.key, encode(record))
        case SlotRecord(name, None):
            return "DELETE FROM slots WHERE name = ?", (name,)
        case SlotRecord():
            return "INSERT OR REPLACE INTO slots VALUES (?, ?)", (record.name, record.session)
        case ServiceRecord():
            data = None if record.data is None else record.data.encode()
            return _ADD_RECORD if record.is_new else _UPDATE_RECORD, (data, record.owner, record.id)
        case SpendRecord():
            return "INSERT INTO spend VALUES (?, ?, ?, ?, ?, ?)", astuple(record)
        case ReportedRecord():
            return "INSERT INTO reported VALUES (?, ?, ?, ?, ?)", astuple(record)
        case Task(tree_id=tree_id):
            return "INSERT OR REPLACE INTO tasks VALUES (?, ?, ?)", (tree_id, record.id, encode(record))
    raise TypeError(record)
