"""The store's tables and error messages. A record is JSON in `data`; other columns are for lookups."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import RaiderError
from raider_worker.system.state_paths import STORE, hall_folder

FORMAT = 1

TABLES = f"""
BEGIN;
CREATE TABLE trees (id TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE agents (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, tree TEXT NOT NULL, parent TEXT,
    name TEXT NOT NULL, session TEXT, state TEXT NOT NULL, data BLOB NOT NULL
);
CREATE INDEX agents_by_tree ON agents (tree);
CREATE INDEX agents_by_name ON agents (name);
CREATE INDEX agents_by_session ON agents (session);
CREATE INDEX agents_by_state ON agents (state);
CREATE TABLE roles (agent TEXT PRIMARY KEY, data BLOB NOT NULL);
-- A delivered letter keeps only its id.
CREATE TABLE letters (
    number INTEGER PRIMARY KEY, agent TEXT NOT NULL, id TEXT NOT NULL, data BLOB, UNIQUE (agent, id)
);
CREATE TABLE calls (agent TEXT NOT NULL, key TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (agent, key));
CREATE TABLE tasks (tree TEXT NOT NULL, id INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (tree, id));
CREATE TABLE slots (name TEXT PRIMARY KEY, session TEXT NOT NULL);
-- The records of services, under the names that the first release stored: `bot` is the owner.
CREATE TABLE chat_messages (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, bot TEXT NOT NULL, data BLOB
);
-- `upto` is the size of all events so far, which tells the oldest ones apart without summing.
CREATE TABLE events (
    seq INTEGER PRIMARY KEY, lead TEXT NOT NULL, agent TEXT NOT NULL, type TEXT NOT NULL,
    upto INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE INDEX events_by_lead ON events (lead);
CREATE INDEX ends_by_lead ON events (lead, type) WHERE type = 'run.finished';
PRAGMA user_version = {FORMAT};
COMMIT;
"""

OPEN_PULL_REQUEST = """(
    parent IS NULL AND json_extract(CAST(data AS TEXT), '$.delivery.url') != ''
    AND json_extract(CAST(data AS TEXT), '$.delivery.state') IN ('working', 'opened', 'failed')
)"""
ISOLATED = "json_extract(CAST(data AS TEXT), '$.branch') IS NOT NULL"
# Earlier releases can use a store that has these indexes, so it needs no new format.
ADD_INDEXES = f"""
CREATE INDEX IF NOT EXISTS open_pull_requests ON agents (number) WHERE {OPEN_PULL_REQUEST};
CREATE INDEX IF NOT EXISTS isolated_agents ON agents (number) WHERE {ISOLATED};
"""


def store_path(root: Path) -> Path:
    return hall_folder(root) / STORE


def describe_error(verb: str, path: Path, error: Exception) -> str:
    text = f"cannot {verb} the store {path}: {getattr(error, 'strerror', None) or error}"
    # The subclasses of DatabaseError are for a full disk, a lock and the like.
    if type(error) is sqlite3.DatabaseError or isinstance(error, msgspec.DecodeError):
        text += ". It is damaged: move it away to start a new one; the sessions' journals are not in it"
    with suppress(OSError):  # SQLite needs disk space even to read, and reports its lack as an I/O error
        if "I/O" in text and not shutil.disk_usage(path.parent).free:
            text += ". The disk is full"
    return well_formed(text)


@contextmanager
def store_errors(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
        raise RaiderError(describe_error(verb, path, error)) from None


def has_tables(db: sqlite3.Connection, path: Path) -> bool:
    with store_errors("read", path):
        (found,) = db.execute("PRAGMA user_version").fetchone()
    if found > FORMAT:
        raise RaiderError(
            f"{path} has store format {found}, and this Raider Hall reads up to {FORMAT}; upgrade it"
        )
    return bool(found)
