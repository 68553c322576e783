"""Prints one snapshot as plain text or JSON, for use without a terminal."""

import time
from pathlib import Path

from msgspec import to_builtins

from hall.core import concerns, reports, team_text
from hall.core.records import Tree
from hall.protocol.requests import Status
from hall.surfaces.commands.concerns import show_concerns, workspace_concerns
from hall.surfaces.commands.ps import merge_labels, name_cell, usage_cells
from hall.surfaces.terminal.report import write, write_json, write_table
from hall.surfaces.top import labels, memory
from hall.surfaces.top.reader import SnapshotReader
from hall.surfaces.top.view_state import Row
from hall.views.text import one_line
from hall.views.waits import model_labels
from raider_worker.protocol.stream import JsonObject


def show_snapshot(root: Path, *, as_json: bool) -> None:
    snapshot, now = SnapshotReader(root).read(), time.time()
    rows = snapshot.rows.values()
    sizes = memory.measure({row.pid: row.record.runner for row in rows if row.pid})
    trees = {row.tree.id: row.tree for row in rows}.values()
    if as_json:
        agents = [_fields(row, sizes, now) for row in rows]
        write_json(pid=snapshot.hall, agents=agents, trees=[_tree_fields(tree) for tree in trees])
        return
    write(labels.headline(snapshot, Status(), 200).plain if snapshot.hall else "No Hall is running.")
    if rows:
        head = ("ID", "AGENT", "STATE", "IDLE", "TOKENS", "COST", "MEM", "DOING", "TASK")
        write_table([head, *(_cells(row, sizes, now) for row in rows)])
    for tree in trees:
        own = [row for row in rows if row.tree is tree]
        if any(row.record.live for row in own):
            spent = " · ".join(part.plain for part in labels.spend_summary(tree, own, now))
            write(f"\nTree {tree.id}: {spent}")
            for line in labels.board(tree, own):
                write(f"  {line.head}{line.text}".rstrip())
    show_concerns(workspace_concerns(root))
    for agent in (row.record for row in rows if row.record.request):
        write(f"\n{labels.request_title(agent)}")
        for line in labels.request(agent):
            write(f"  {line.head}{line.text}")


def _cells(row: Row, sizes: dict[int, int], now: float) -> tuple[object, ...]:
    agent, size = row.record, sizes.get(row.pid or 0)
    return (
        agent.id,
        "· " * agent.depth + name_cell(agent),
        ", ".join([agent.shown_state, *model_labels(agent), *merge_labels(agent)]),
        *usage_cells(agent, now),
        size and memory.format_bytes(size),
        one_line(labels.activity(row, now).plain if agent.live else row.view.end_reason, 50) or None,
        one_line(agent.description, 50),
    )


def _fields(row: Row, sizes: dict[int, int], now: float) -> JsonObject:
    wait = row.view.wait and {"until": round(row.view.wait[0], 3), "reason": row.view.wait[1]}
    more = {"tree": row.tree.id, "memory_bytes": sizes.get(row.pid or 0), "wait": wait}
    return {**to_builtins(reports.agent_row(row.record, now)), **more}


def _tree_fields(tree: Tree) -> JsonObject:
    return {
        "id": tree.id,
        "tokens": tree.spend.usage.tokens,
        **tree.spend.cost.as_json(),
        "budget_tokens": tree.settings.limits.budget_tokens,
        "budget_usd": tree.settings.limits.budget_usd,
        "tasks": [team_text.task_row(tree, task) for task in tree.board.tasks.values()],
        "concerns": concerns.of_tree(tree),
    }
