"""Describes events as they happen, and a team's tasks and merges after the run."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from hall.core.team_text import failure_state, saved_files
from hall.protocol.git_jobs import FROZEN, run_worktree_of
from hall.views.best_of import attempt_lines
from hall.views.delivery import delivery_label, delivery_lines, describe_step
from hall.views.goal import describe_check, goal_label, goal_line
from hall.views.next_steps import fix_target
from hall.views.text import (
    counted,
    describe_cost,
    format_tokens,
    format_wait,
    model_label,
    one_line,
)
from raider_worker.protocol import stream
from raider_worker.protocol.cost import Cost
from raider_worker.protocol.rows import AgentRow, Concern, DeniedCall, TaskRow, WaitsFor, WorktreeRow
from raider_worker.protocol.runners import WORKFLOW_RUNNER

_MAX_ROWS = 20  # of each kind
_TARGET_RESULTS = {"passed": "passed", "stopped": "was stopped, because the run ended first"}
_HEADINGS = {
    "Failed:": ("merge_failed", "agent_failed", "unfinished"),
    "Wrapped up early:": ("wrapped_up",),
    "Refused:": ("merge_refused", "denied"),
    "Frozen files:": ("frozen_files", "test_config"),
    "Not reviewed:": ("unreviewed",),
}
_CONCERN_LABELS = {
    "merge_failed": ("merge", "failed"),
    "merge_refused": ("merge", "refused"),
    "agent_failed": ("agent", "failed"),
    "wrapped_up": ("run", "wrapped up early"),
    "unfinished": ("merge", "of unfinished work"),
    "unreviewed": ("merge", "not reviewed"),
    "frozen_files": ("attempt", "to change frozen files"),
    "test_config": ("change", "to the tests' configuration"),
}


def task_state(task: TaskRow) -> str:
    if merge := task.merge:
        return failure_state(merge)
    if task.status == "pending" and task.waits_for:
        return f"blocked by {', '.join(task.waits_for)}"
    return task.status.replace("_", " ")


def describe_event(event: stream.StreamEvent) -> str | None:
    """The wording that all logs share. A renderer handles the events that it words differently first."""
    match event:
        case stream.RunStarted() | stream.AgentStarted() if event.runner == WORKFLOW_RUNNER:
            return f"started as {event.agent_id}, a workflow"
        case stream.RunStarted() | stream.AgentStarted():
            return f"started as {event.agent_id} on {model_label(event.runner, event.engine, event.model)}"
        case stream.WorkflowPrinted():
            return event.text
        case stream.AgentWarning():
            return f"warning: {event.message}"
        case stream.ModelWait():
            return format_wait(event.seconds, event.reason)
        case stream.ModelSwitched() if not event.fallback:  # the switch away comes with a warning
            return f"is back on {event.engine}/{event.model}"
        case stream.AgentState(waits_for=WaitsFor() as held):
            return f"waits: {held.message}"
        case stream.HistoryCompacted():
            return f"compacted its history of {format_tokens(event.tokens)} tokens"
    return describe_team_event(event)


def describe_hook_message(event: stream.HookMessage) -> str:
    return f"{event.hook_event} hook: {event.text}"


def describe_merge_event(event: stream.StreamEvent) -> str | None:
    match event:
        case stream.MergeStarted():
            others = f" in a batch of {len(event.together_with) + 1}" if event.together_with else ""
            return f"merging onto {event.target}{others}" + (f", then {event.check}" if event.check else "")
        case stream.MergeReturned() if event.message.startswith("a commit hook"):
            return "sent back: a commit hook refused it"
        case stream.MergeReturned() if event.status == "check_failed" and not event.message.startswith(
            FROZEN
        ):
            return "sent back: the check fails"
        case stream.MergeReturned():
            return f"sent back: {event.message}"
        case stream.MergeFinished() if event.status == "merged":
            kind = " of unfinished work" if event.unfinished else ""
            return f"merged {counted(len(event.commits), 'commit')}{kind} into {event.target}"
        case stream.MergeFinished() if event.status == "needs_review":
            return "is not merged yet: its fix needs review"
        case stream.MergeFinished():
            return event.message.removeprefix(f"{event.name} is ")  # the line starts with the name
    return None


def describe_team_event(event: stream.StreamEvent) -> str | None:
    match event:
        case stream.TaskUpdated() if event.status == "awaiting_merge":
            return f"task {event.task} is done on its branch: {event.subject}"
        case stream.TargetCheckStarted():
            return f"checking {event.target} as it is, with {event.command}"
        case stream.TargetCheckFinished() if event.status in _TARGET_RESULTS:  # a failure comes as a warning
            return f"the check on {event.target} {_TARGET_RESULTS[event.status]}"
        case stream.TaskUpdated():
            return f"task {event.task} is {event.status.replace('_', ' ')}: {event.subject}"
        case stream.DeliveryUpdated():
            return describe_step(event)
        case stream.GoalStarted() | stream.GoalFinished():
            return describe_check(event)
        case stream.WorktreeOverlap():
            line = f":{event.lines[0]}" if event.lines else ""
            return f"changes the same lines as {event.other_name}: {event.path}{line}"
        case stream.WorktreeEntered():
            return f"works on the branch {event.branch}"
        case stream.WorktreeExited() if event.saved:
            return f"its {saved_files(event.saved, event.saved_files)}"
        case stream.WorktreeExited() if not (event.removed or run_worktree_of(event.branch)):
            return f"its worktree is kept: {event.reason or counted(event.commits, 'commit')}"
    return describe_merge_event(event)


def run_summary(document: stream.RunFinished) -> Iterator[str]:
    """Built from the Hall's records, not from the lead's answer."""
    if not document.best_of:
        yield from _team_summary(document)
    elif lines := attempt_lines(document.best_of):
        yield from ("Attempts:", *(f"  {line}" for line in lines))
    yield from concern_lines(_other_concerns(document))


def work_lines(document: stream.RunFinished, steps: Mapping[str, str]) -> Iterator[str]:
    """Says what became of the run's work, and gives the commands for it."""
    if document.goal:
        yield f"Goal: {goal_line(document.goal)}"
    if document.delivery:
        where, *size = delivery_lines(document.delivery)
        if document.best_of and not document.best_of.winner:
            where = f"No attempt has won, so nothing was delivered to {document.delivery.base}"
        commands = (f"{f'to {purpose}:':11} {command}" for purpose, command in steps.items())
        yield from (where, *(f"  {line}" for line in (*size, *commands)))
    elif steps:
        edited = [f"Edited {counted(len(document.edited), 'file')}."] if document.edited else []
        yield " ".join([*edited, *(f"To {purpose}: `{command}`." for purpose, command in steps.items())])


def work_labels(document: stream.RunFinished) -> list[str]:
    """For the closing line, since a run can complete with nothing merged."""
    labels = [goal_label(document.goal)] if document.goal else []
    labels += [delivery_label(document.delivery)] if document.delivery else []
    if document.best_of:
        return labels if document.best_of.winner else ["no winner"]
    worktrees = [worktree for _, worktree in _isolated(document) if not worktree.merge]  # that is a concern
    if kept := sum(worktree.state == "kept" and worktree.commits > 0 for worktree in worktrees):
        labels.append(f"{kept:,} {'branch' if kept == 1 else 'branches'} not merged")
    return labels


def concern_counts(document: stream.RunFinished) -> list[str]:
    """Counts the run's concerns by kind, for its closing line."""
    counts = Counter(concern.kind for concern in _other_concerns(document))
    return [
        f"{counted(counts[kind], noun)} {words}"
        for kind, (noun, words) in _CONCERN_LABELS.items()
        if counts[kind]
    ]


def concern_lines(concerns: Sequence[Concern], denied: Sequence[DeniedCall] = ()) -> Iterator[str]:
    calls = [
        Concern("denied", c.agent_id, c.name, f"denied: {c.tool} {one_line(c.subject, 100)}") for c in denied
    ]
    if targets := [f"  {one_line(c.message, 1000)}" for c in concerns if c.kind == "target_check"]:
        yield from ("Target branch:", *targets, f"  Next: {fix_target('it')}")
    for heading, kinds in _HEADINGS.items():
        rows = [(c.name, c.agent_id, c.message) for c in (*concerns, *calls) if c.kind in kinds]
        yield from _section(heading, rows)
    if any(c.kind == "wrapped_up" for c in concerns):
        yield "To continue what was wrapped up, raise the limit: `hall report` has the command."


def _other_concerns(document: stream.RunFinished) -> list[Concern]:
    """Omits the lead's own failure, which is reported as the run's error."""
    own = ("agent_failed", document.agent_id)
    return [each for each in document.concerns or () if (each.kind, each.agent_id) != own]


def _isolated(document: stream.RunFinished) -> list[tuple[AgentRow, WorktreeRow]]:
    return [(agent, agent.worktree) for agent in document.agents if agent.worktree and not agent.delivery]


def _team_summary(document: stream.RunFinished) -> Iterator[str]:
    agents = document.agents
    tasks = [task for task in document.tasks or () if task.status != "deleted"]
    isolated = _isolated(document)
    files = [
        (a.name, ", ".join(w.saved_files), f"in {w.saved}") for a in agents if (w := a.worktree) and w.saved
    ]
    saved = _section("Saved, but not merged, because git ignores them:", files)
    if not (tasks or isolated):
        yield from saved
        return
    done = [task for task in tasks if task.status == "completed"]
    done_rows = [(task.id, task.subject, task.owner_name) for task in done]
    yield from _section(f"Tasks done: {len(done)} of {len(tasks)}", done_rows)
    commits = [(c.id[:10], c.subject, a.name) for a, w in isolated for c in w.merged_commits[::-1]]
    where = " onto the run branch" * bool(document.delivery)
    yield from _section(f"Commits merged{where}: {len(commits)}", commits)
    left = [(f"task {t.id}", t.subject, task_state(t)) for t in tasks if t.status != "completed"]
    left += [_unmerged(agent, worktree) for agent, worktree in isolated if worktree.state in ("open", "kept")]
    yield from _section("Left:", left) if left or document.delivery else ["Left: nothing"]
    yield from saved
    by_cost = sorted(agents, key=lambda agent: (agent.cost_usd or 0, agent.tokens), reverse=True)
    costs = [(a.name, f"{format_tokens(a.tokens)} tokens", describe_cost(Cost.of(a))) for a in by_cost]
    yield from _section("Cost by agent:", costs)


def _unmerged(agent: AgentRow, worktree: WorktreeRow) -> tuple[str, str, str]:
    state = worktree.keep_reason or (
        counted(worktree.commits, "unmerged commit") if worktree.state == "kept" else "unfinished"
    )
    if merge := worktree.merge:
        state = failure_state(merge)
    return agent.name, state, f"hall merge {agent.id}, or see {worktree.path}"


def _section(title: str, rows: Sequence[tuple[str, str, str | None]]) -> Iterator[str]:
    if not rows:
        return
    shown = [(one_line(a, 40), one_line(b, 72), one_line(c or "")) for a, b, c in rows[:_MAX_ROWS]]
    first, second = (max(len(row[column]) for row in shown) for column in (0, 1))
    yield title
    yield from (f"  {a:{first}}  {b:{second}}  {c}".rstrip() for a, b, c in shown)
    if rest := len(rows) - len(shown):
        yield f"  and {rest:,} more; --json lists them"
