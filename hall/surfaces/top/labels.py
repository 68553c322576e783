"""Formats the Hall's status, a tree's spend, its board and a request."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice

from rich.text import Text

from hall.core import concerns
from hall.core.records import Agent, Tree
from hall.core.team_text import short_target_failure, task_row
from hall.protocol.requests import Status
from hall.surfaces.top.transcript import lines_of
from hall.surfaces.top.view_state import Paragraph, Row, Snapshot
from hall.views.delivery import delivery_summary
from hall.views.summary import describe_merge_event, task_state
from hall.views.text import counted, describe_cost, format_cost, format_tokens, format_wait, one_line
from hall.views.tree_frame import MARKS, activity_text
from hall.views.tree_state import LIVE_STATES
from hall.views.waits import wait_lines
from raider_worker.protocol import stream

MAX_TASKS = 500

_BAR = 10
_TASK_MARKS = {
    "pending": MARKS["queued"],
    "in_progress": MARKS["running"],
    "awaiting_merge": MARKS["waiting"],
    "completed": MARKS["completed"],
}
_DELIVERY_MARKS = {
    "working": "queued",
    "held": "waiting",
    "opened": "waiting",
    "failed": "failed",
    "rejected": "cancelled",
    "closed": "cancelled",
}
_DIFF_STYLES = {"+": "green", "-": "red"}


def headline(snapshot: Snapshot, status: Status, width: int) -> Text:
    """Uses the longest wording that fits."""
    states = Counter[str](row.record.shown_state for row in snapshot.rows.values())
    counts = ", ".join(f"{states[state]:,} {state}" for state in (*LIVE_STATES, "idle") if states[state])
    mode = f" ({status.mode})" if status.pid == snapshot.hall and status.mode else ""
    hall = Text(f"Hall {snapshot.hall}{mode}", "green")
    if snapshot.problem:
        hall = Text("trying again", "yellow")
    elif snapshot.hall is None:
        hall = Text("no Hall is running; waiting for one", "yellow")
    work = Text(counts or "idle" * (snapshot.hall is not None))
    name = Text("hall top", "bold")
    wordings = (name, hall, work), (hall, work), (work or hall,)
    lines = [Text(" · ").join(filter(None, parts)) for parts in wordings]
    return next((line for line in lines if line.cell_len <= width), lines[-1])


def activity(row: Row, now: float) -> Text:
    if request := row.record.request:
        what = f"needs approval: {request.tool} " if request.verdict else "asks: "
        return Text.assemble((what, "bold yellow"), one_line(request.subject, 200))
    if isinstance(row.merge, stream.MergeStarted):
        return Text(one_line(describe_merge_event(row.merge) or "", 200), "blue")
    if row.record.shown_state == "idle":
        busy = row.view.busy_children
        return Text("idle" + f", with {counted(busy, 'agent')} at work" * bool(busy), "dim")
    return activity_text(row.view, now)


def spend_summary(tree: Tree, rows: Collection[Row], now: float) -> list[Text]:
    """Shows the tree's spend against its budgets, and the model calls that wait in the whole Hall."""
    limits, spend = tree.settings.limits, tree.spend
    tokens, cost = format_tokens(spend.usage.tokens), describe_cost(spend.cost)
    parts = [Text(f"{tokens} tokens"), Text(cost)]
    if limits.budget_tokens is not None:
        label = f"{tokens} of {format_tokens(limits.budget_tokens)} tokens"
        parts[0] = _gauge(label, spend.usage.tokens, limits.budget_tokens)
    if limits.budget_usd is not None:
        parts[1] = _gauge(f"{cost} of {format_cost(limits.budget_usd)}", spend.dollars, limits.budget_usd)
    parts.sort(key=lambda part: not part.spans)  # a narrow screen keeps the budget
    if waits := [row.view.wait for row in rows if row.view.wait]:
        until, reason = max(waits)
        wait = format_wait(until - now, reason)
        parts.insert(0, Text(f"{counted(len(waits), 'call')}, {wait}", "bold yellow"))
    elif held := next(wait_lines((row.record for row in rows), now), None):
        parts.append(Text(held, "bold yellow"))
    return parts


def _gauge(label: str, used: float, budget: float) -> Text:
    share = used / budget if budget else 1
    full = min(round(share * _BAR), _BAR)
    colour = "red" if share >= 1 else "yellow" if share >= 0.8 else "green"
    return Text.assemble(f"{label} ", ("█" * full, colour), ("░" * (_BAR - full), "dim"), f" {share:.0%}")


def board_title(tree: Tree) -> str:
    statuses = Counter(task.status for task in tree.board.tasks.values())
    total = statuses.total() - statuses["deleted"]
    return f"Board · {statuses['completed']:,} of {total:,} done" if total else "Board"


def board(tree: Tree, rows: Collection[Row]) -> Iterator[Paragraph]:
    tasks = [task for task in tree.board.tasks.values() if task.status != "deleted"]
    for task in islice(tasks, MAX_TASKS):
        facts = task_row(tree, task)
        mark, colour = MARKS["failed"] if facts.merge else _TASK_MARKS[task.status]
        head = f"{mark} {task.id} "
        yield Paragraph(one_line(task.subject, 200), "", head, colour)
        state = " · ".join(filter(None, [task_state(facts), facts.owner_name]))
        yield Paragraph(one_line(state, 200), "dim", " " * len(head))
    if len(tasks) > MAX_TASKS:
        yield Paragraph(f"… {len(tasks) - MAX_TASKS:,} more; `hall board` lists them", "dim")
    merges = [line for row in rows if row.tree is tree for line in _branch(row)]
    if tree.target_check and tree.target_check.is_failing:
        mark, colour = MARKS["failed"]
        failure = one_line(short_target_failure(tree.target_check), 400)
        merges.insert(0, Paragraph(failure, "", f"{mark} ", colour))
    if merges:
        yield from [Paragraph()] * bool(tasks)
        yield Paragraph("Merges", "bold")
        yield from merges


def _branch(row: Row) -> Iterator[Paragraph]:
    if (branch := row.record.branch) is None or (branch.state == "unchanged" and not branch.merged_commits):
        return
    description = describe_merge_event(row.merge) if row.merge else None
    if delivery := row.record.delivery_row:
        state = _DELIVERY_MARKS.get(delivery.state, "completed")
        description = delivery_summary(delivery)
    elif isinstance(row.merge, stream.MergeStarted):
        state = "running"
    elif branch.failure:
        state, description = "failed", concerns.describe(branch.failure)
    elif isinstance(row.merge, stream.MergeReturned | stream.MergeFinished) and row.merge.status != "merged":
        state = "waiting" if row.merge.status == "needs_review" else "failed"
    elif branch.state in ("merged", "unchanged"):
        state = "completed"
        description = description or f"merged {counted(len(branch.merged_commits), 'commit')}"
    elif branch.state == "kept":
        state, description = "waiting", branch.keep_reason or counted(branch.commits, "unmerged commit")
    else:
        state, description = "queued", "running" if row.record.live else "unfinished"
    mark, colour = MARKS[state]
    yield Paragraph(row.view.name, "", f"{mark} ", colour)
    yield Paragraph(one_line(description or "", 200), "dim", "  ")
    if branch.unfinished:
        yield Paragraph(one_line(f"unfinished: {branch.unfinished}", 200), "yellow", "  ")
    if branch.unreviewed:
        yield Paragraph(one_line(f"not reviewed: {branch.unreviewed}", 200), "yellow", "  ")


def request_title(agent: Agent) -> str:
    assert agent.request is not None
    what = f"asks to use {agent.request.tool}" if agent.request.verdict else "asks"
    return one_line(f"{agent.name} ({agent.id}) {what}")


def request(agent: Agent) -> Iterator[Paragraph]:
    """Prefixes the model's text, so that it cannot be mistaken for the Hall's output."""
    assert agent.request is not None
    asked = agent.request
    yield from (Paragraph(line, "bold", "│ ", "yellow") for line in lines_of(asked.subject))
    for line in lines_of(asked.detail) if asked.detail else ():
        yield Paragraph(line, _DIFF_STYLES.get(line[:1], ""), "│ ", "yellow")
    for number, option in enumerate(asked.options, 1):
        yield Paragraph(one_line(option), "", f"{number}. ", "yellow")
    if asked.verdict:
        yield Paragraph(one_line(f"because {asked.verdict.reason}"), "dim")
    if asked.suggested:
        yield Paragraph(one_line(", ".join(asked.suggested)), "", "its rule: ", "dim")


def key_line(keys: list[tuple[str, str]], width: int) -> Text:
    """Drops hints from the end until the line fits, but keeps the last one."""
    hints = [Text.assemble((key, "bold cyan"), " ", meaning) for key, meaning in keys]
    while (line := Text("  ").join(hints)).cell_len > width and len(hints) > 1:
        del hints[-2]
    return line
