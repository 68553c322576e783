"""Enforces `timeout`. A tree's clock runs while one of its agents runs or one of its branches is merged."""

import heapq
import math

from hall.core import lifecycle
from hall.core.hall_state import HallState
from hall.core.records import Tree
from raider_worker.protocol.outcome import Outcome

_EPSILON = 0.001  # seconds, for rounding errors


def restart(hall: HallState, tree: Tree) -> None:
    tree.worked, tree.working_since = 0, None
    hall.touch_tree(tree)


def advance(hall: HallState) -> None:
    """Runs after each event, once its agents have their new states."""
    for agent in hall.changed_agents.values():
        tree = agent.tree
        if agent.state == "running":
            tree.running.add(agent.id)
        else:
            tree.running.discard(agent.id)
        _update_clock(hall, tree)
    if hall.current_merge:
        _update_clock(hall, hall.current_merge.author.tree)
    if not hall.trees:
        hall.deadlines.clear()


def stop_overdue(hall: HallState) -> None:
    while hall.deadlines and hall.deadlines[0][0] <= hall.now:
        deadline, tree_id = heapq.heappop(hall.deadlines)
        if (tree := hall.trees.get(tree_id)) is None or deadline != tree.deadline:
            continue
        tree.deadline = math.inf
        if (timeout := tree.settings.limits.timeout) is None:
            continue
        if tree.seconds_worked(hall.now) < timeout - _EPSILON:  # it has paused since
            _update_clock(hall, tree)
            continue
        outcome = Outcome("failed", "timeout", f"timeout of {timeout:g} s is used up")
        for lead in [agent for agent in tree.live.values() if agent.parent is None]:
            lifecycle.stop(hall, lead, outcome)


def _update_clock(hall: HallState, tree: Tree) -> None:
    if (timeout := tree.settings.limits.timeout) is None:
        return
    is_working = bool(tree.running) or _is_merging(hall, tree)
    tree.worked, tree.working_since = tree.seconds_worked(hall.now), hall.now if is_working else None
    hall.touch_tree(tree)
    # A pause only delays the deadline, so the earlier entry is enough.
    if is_working and (deadline := hall.now + timeout - tree.worked) < tree.deadline - _EPSILON:
        tree.deadline = deadline
        heapq.heappush(hall.deadlines, (deadline, tree.id))


def _is_merging(hall: HallState, tree: Tree) -> bool:
    """A check that is shared counts as a wait, because another tree's branch can make it fail or hang."""
    first = hall.current_merge
    return first is not None and all(each.author.tree is tree for each in (first, *first.behind))
