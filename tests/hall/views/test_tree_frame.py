import sys

import pytest
from rich.cells import cell_len

from hall.views.tree_frame import draw_tree
from hall.views.tree_state import TreeState
from raider_worker.protocol import stream
from tests.support.events import START, event, finished, lead_started, run_finished, started, used


def team_of(*events):
    team = TreeState()
    for each in (lead_started(), *events):
        team.apply(stream.parse(each))
    return team


def rows(team, width=100, height=24, final=False):
    frame = draw_tree(team, width, height, START + 3, final=final)
    return [" ".join(line.split()) for line in frame.plain.splitlines()]


def crowd(size):
    return team_of(*(started(f"a{n}", name=f"修复-{n}", description="word " * 50) for n in range(size)))


def test_the_tree_shows_what_each_agent_does_and_has_spent():
    team = team_of(
        started("a"),
        started("b", name="scout", background=True),
        started("c", parent="a"),
        started("d", name="late"),
        used("a"),
        event("tool.call", "a", call="c1", name="bash", arguments={"timeout": 5, "command": "make\ntest"}),
        event("model.wait", "b", seconds=10, reason="rate limit", attempt=1),
        finished("c", "failed", error="no such model"),
        event("agent.state", "d", state="queued"),
        event("agent.state", state="waiting"),
    )
    assert rows(team) == [
        "◦ raider waiting for 3 agents 3.0s",
        "├─ ⠋ reviewer Review bash make test 3.0s 1.5k $0.25",
        "│ └─ ✗ reviewer#2 Review failed: no such model 2.0s",
        "├─ ⠋ scout & Review waits 7.0s: rate limit 3.0s",
        "└─ · late Review queued 3.0s",
        "2 running, 1 waiting, 1 queued, 1 failed · 3.0s · 1.5k tokens · $0.25",
    ]


def test_a_wait_is_over_once_text_arrives():
    team = team_of(event("model.wait", seconds=10, reason="overloaded"), event("text.delta", text="x"))
    assert rows(team)[0] == "⠋ raider writing 3.0s"


def test_one_unknown_price_makes_the_total_a_lower_bound():
    assert rows(team_of(used("L", None)))[-1].endswith("tokens · cost unknown")
    assert rows(team_of(used("L", None), used("L")))[-1].endswith("3.0k tokens · over $0.25")


def test_a_large_team_shows_its_failed_and_working_agents_first():
    team = crowd(200)
    for n in range(199):
        team.apply(stream.parse(finished(f"a{n}", "failed" if n == 7 else "completed")))
    *tree, more, totals = rows(team, height=8)
    assert [row.split()[2] for row in tree[1:]] == ["修复-7", "修复-197", "修复-198", "修复-199"]
    assert more == "… 196 more"
    assert totals.startswith("2 running, 198 completed, 1 failed")


@pytest.mark.parametrize("width", [5, 10, 20, 31, 51, 80, 300])
@pytest.mark.parametrize("height", [1, 4, 24])
def test_a_frame_fits_its_terminal(width, height):
    lines = draw_tree(crowd(50), width, height, START).plain.split("\n")
    assert len(lines) <= height
    assert 0 < max(map(cell_len, lines)) < width


def test_the_result_updates_agents_whose_events_were_missed():
    missed = {"id": "z", "name": "unseen", "parent": "L", "state": "cancelled", "tokens": 9, "cost_usd": None}
    team = team_of(run_finished(agents=[*run_finished()["agents"], missed]))
    assert rows(team, final=True) == ["✓ raider completed 4.2s 1.5k $0.25", "└─ ⊘ unseen cancelled 0.0s 9 $?"]


def test_neither_an_event_nor_a_frame_takes_more_steps_in_a_larger_team():
    def steps(team):
        count = 0

        def trace(*_):
            nonlocal count
            count += 1
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            for each in (started("new"), used("new"), finished("new")):
                team.apply(stream.parse(each))
            draw_tree(team, 100, 24, START)
        finally:
            sys.settrace(before)
        return count

    steps(crowd(100))  # fills the caches of rich
    assert steps(crowd(900)) < 1.1 * steps(crowd(100))
