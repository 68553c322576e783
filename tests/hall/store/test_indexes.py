import sqlite3
from contextlib import closing

import pytest

from hall.store.schema import ADD_INDEXES, ISOLATED, OPEN_PULL_REQUEST, TABLES


@pytest.mark.parametrize("where", [ISOLATED, OPEN_PULL_REQUEST], ids=["isolated", "pull requests"])
def test_a_search_for_a_few_agents_does_not_read_all_that_ever_ran(where):
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(TABLES + ADD_INDEXES)
        [(*_, plan)] = db.execute(f"EXPLAIN QUERY PLAN SELECT data FROM agents WHERE {where} ORDER BY number")
    assert "USING INDEX" in plan
