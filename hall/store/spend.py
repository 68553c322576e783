"""What was spent when: one row for each model call. Pruning a tree leaves its rows."""

import sqlite3
from typing import Any, NamedTuple

from raider_worker.protocol.cost import Cost

KEPT_SECONDS = 90 * 86_400

# What a store from before the table knows.
_FROM_EVENTS = """
SELECT json_extract(line, '$.time') AS time, tree, lead, json_extract(line, '$.cost_usd') AS dollars,
    json_extract(line, '$.input_tokens') + json_extract(line, '$.output_tokens') AS tokens, 0 AS unconfirmed
FROM (SELECT lead, CAST(data AS TEXT) AS line FROM events WHERE type = 'model.usage')
JOIN agents ON agents.id = lead
"""
# Earlier releases ignore the table, so it needs no new store format.
_CREATE = f"""
BEGIN IMMEDIATE;
CREATE TABLE spend (
    time REAL NOT NULL, tree TEXT NOT NULL, lead TEXT NOT NULL,
    dollars REAL, tokens INTEGER NOT NULL, unconfirmed INTEGER NOT NULL
);
CREATE INDEX spend_by_time ON spend (time);
INSERT INTO spend {_FROM_EVENTS};
COMMIT;
"""
_CREATE_REPORTED = """
CREATE TABLE IF NOT EXISTS reported (
    time REAL NOT NULL, lead TEXT NOT NULL, agent TEXT NOT NULL,
    dollars REAL NOT NULL, tokens INTEGER NOT NULL
)
"""
# A cost is unknown if a run's last row has none. An empty row starts the next run.
_REPORTED_BY_LEAD = """
SELECT lead, total(dollars), sum(tokens), count(DISTINCT agent) FILTER (WHERE dollars + following = 0) FROM (
    SELECT *, lead(dollars + tokens, 1, 0) OVER (PARTITION BY agent ORDER BY rowid) AS following
    FROM reported WHERE time >= ?
) GROUP BY lead
"""
_SUMS = """
total(dollars) FILTER (WHERE NOT unconfirmed), CAST(total(tokens) FILTER (WHERE NOT unconfirmed) AS INTEGER),
count() FILTER (WHERE NOT unconfirmed), count() FILTER (WHERE dollars IS NULL AND NOT unconfirmed),
total(dollars) FILTER (WHERE unconfirmed)
"""


class Spent(NamedTuple):
    dollars: float = 0.0  # of the calls whose price is known
    tokens: int = 0
    calls: int = 0
    unpriced_calls: int = 0
    unconfirmed: float = 0.0  # more dollars, estimated for the calls in flight when a Hall died
    reported: float = 0.0  # more dollars, by the word of programs that use their own login
    silent_agents: int = 0  # whose programs have reported no cost

    @property
    def cost(self) -> Cost:
        is_partial = bool(self.unpriced_calls or self.silent_agents)
        return Cost(self.dollars + self.reported, self.reported, is_partial)

    def with_reported(self, dollars: float, tokens: int, silent_agents: int) -> "Spent":
        return self._replace(
            reported=self.reported + dollars,
            tokens=self.tokens + tokens,
            silent_agents=self.silent_agents + silent_agents,
        )


def prepare(db: sqlite3.Connection) -> None:
    if not _has_table(db):
        db.executescript(_CREATE)
    db.execute(_CREATE_REPORTED)


def prune(db: sqlite3.Connection) -> None:
    for table in ("spend", "reported"):
        db.execute(f"DELETE FROM {table} WHERE time < (SELECT max(time) FROM {table}) - ?", (KEPT_SECONDS,))


def total_since(db: sqlite3.Connection, since: float) -> Spent:
    spent = Spent(*db.execute(f"SELECT {_SUMS} FROM {_source(db)} WHERE time >= ?", (since,)).fetchone())
    for _, *sums in _reported_since(db, since):
        spent = spent.with_reported(*sums)
    return spent


def by_lead_since(db: sqlite3.Connection, since: float) -> dict[str, Spent]:
    """By lead, each with all below it. A mission that an agent starts is a lead of its own."""
    rows = db.execute(f"SELECT lead, {_SUMS} FROM {_source(db)} WHERE time >= ? GROUP BY lead", (since,))
    spent = {lead: Spent(*sums) for lead, *sums in rows}
    for lead, *sums in _reported_since(db, since):
        spent[lead] = spent.get(lead, Spent()).with_reported(*sums)
    return spent


def timeline_since(db: sqlite3.Connection, since: float) -> list[tuple[float, float]]:
    """Times and dollars, the unconfirmed included. The calls of one second count as the last of them."""
    query = "SELECT max(time), total(dollars) FROM spend WHERE time > ? GROUP BY CAST(time AS INT) ORDER BY 1"
    return db.execute(query, (since,)).fetchall()


def _reported_since(db: sqlite3.Connection, since: float) -> list[Any]:
    return db.execute(_REPORTED_BY_LEAD, (since,)).fetchall() if _has_table(db, "reported") else []


def _source(db: sqlite3.Connection) -> str:
    return "spend" if _has_table(db) else f"({_FROM_EVENTS})"


def _has_table(db: sqlite3.Connection, name: str = "spend") -> bool:
    return db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone() is not None
