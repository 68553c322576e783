"""Formats a run's progress and result for the client's model."""

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from mcp.types import CallToolResult

from hall.client.follow import final_events
from hall.core import concerns, reports
from hall.core.agent_states import LIVE
from hall.core.records import Agent
from hall.store.reader import read_store
from hall.surfaces.mcp.calls import Call, result
from hall.views.delivery import delivery_lines, describe_step
from hall.views.goal import describe_check
from hall.views.next_steps import delivery_steps
from hall.views.text import describe_cost, format_duration, format_wait, one_line
from hall.views.tree_state import TreeState
from hall.workspace.lock import is_locked
from raider_worker.prompt.listing import within_budget
from raider_worker.protocol import stream
from raider_worker.protocol.cost import Cost
from raider_worker.protocol.rows import AgentRow
from raider_worker.protocol.stream import JsonObject
from raider_worker.sessions.store import SessionStore

_SHORT_KEYS = ("id", "name", "parent", "state", "reason", "tool", "request", "worktree", "tokens", "cost_usd")


class RunWatcher:
    """Turns a tree's events into a call's progress and warnings."""

    def __init__(self, call: Call) -> None:
        self.document: JsonObject | None = None
        self._call = call
        self._tree_state = TreeState()

    def on_event(self, data: JsonObject) -> None:
        event = stream.parse(data)
        agent, activity = self._tree_state.apply(event), ""
        match event:
            case stream.RunFinished():
                self.document = data
            case stream.AgentWarning():
                self._call.warn(event.message)
            case stream.RunStarted() | stream.AgentStarted():
                activity = "started"
            case stream.AgentFinished():
                activity = event.status
            case stream.ToolCall() if agent:
                activity = agent.tools[event.call]
            case stream.TextDelta():
                activity = "writing"
            case stream.ModelWait():
                activity = format_wait(event.seconds, event.reason)
            case stream.DeliveryUpdated():
                activity = one_line(describe_step(event), 200)
            case stream.GoalStarted() | stream.GoalFinished():
                activity = one_line(describe_check(event) or "", 200)
            case stream.PermissionAsked():
                activity = f"waits for `hall approve {event.agent_id}`"
        if agent and activity:
            self._call.report_progress(f"{agent.name}: {activity}")


def state_of(root: Path, known: Agent) -> JsonObject:
    """Returns the run's result, or its state so far."""
    with read_store(root) as store:
        agent = store.tree(known.tree_id).agents[known.id]
    if not (agent.live and is_locked(root)):
        return final_events(root, agent.id)[-1]
    now, tree = time.time(), agent.tree
    rows = [reports.agent_row(each, now) for each in {agent.id: agent, **tree.agents}.values()]
    return {
        "status": agent.state,
        "agent_id": agent.id,
        "partial": agent.last_text,
        "elapsed": rows[0].elapsed,
        "session": SessionStore(root).describe(agent.session),
        "metrics": reports.metrics(tree.spend, tree.runs, rows[0].elapsed),
        "agents": rows,
        "denied": reports.denied(tree.agents.values(), agent.started),
        "delivery": agent.delivery_row,
        "concerns": concerns.of_tree(tree),
    }


def short_row(row: AgentRow) -> JsonObject:
    """Keeps only the main fields, to save tokens."""
    fields = msgspec.to_builtins(row)
    short = {key: fields[key] for key in _SHORT_KEYS} | Cost.of(row).as_json()
    return short | {"description": one_line(row.description, 100)}


def run_result(data: JsonObject, warnings: Sequence[str], *, may_fail: bool = True) -> CallToolResult:
    fields = msgspec.to_builtins(stream.document_of(data))
    document = msgspec.convert(fields, stream.RunFinished)
    fields["agents"] = [short_row(row) for row in document.agents]
    has_failed = document.status not in ("completed", *LIVE)
    return result(_text(document), fields, warnings, is_error=may_fail and has_failed)


def _text(document: stream.RunFinished) -> str:
    status, rows = document.status, document.agents
    spent = f"{format_duration(document.elapsed)}, {describe_cost(Cost.of(document.metrics))}"
    head = f"{rows[0].name} ({document.agent_id}): {status} ({spent})"
    if status in LIVE:
        running = [_running_line(row) for row in rows if row.state in LIVE]
        parts = [f"{head}. Get its report with wait.\n" + within_budget(running, "\n")]
    elif status == "completed":
        parts = [head, document.response or "(It gave no report.)"]
    else:
        parts = [f"{head}. {document.reason}: {document.error}"]
    if status == "failed" and document.response:
        parts.append(document.response)
    elif partial := document.partial:
        parts.append(f"Its last message, unfinished:\n{partial}")
    if (delivery := document.delivery) and status not in LIVE:
        steps = delivery_steps(document.agent_id, delivery).items()
        commands = (f"To {purpose}, the user runs `{command}`." for purpose, command in steps)
        parts.append("\n".join([*delivery_lines(delivery), *commands]))
    if noted := [one_line(f"- {each.name}: {each.message}") for each in document.concerns or ()]:
        parts.append("The Hall's records add:\n" + within_budget(noted, "\n"))
    if denied := [
        one_line(f"- {call.name}: {call.tool} {call.subject}, because {call.reason}")
        for call in document.denied
    ]:
        parts.append("These calls were denied, and did not run:\n" + within_budget(denied, "\n"))
    return "\n\n".join(parts)


def _running_line(row: AgentRow) -> str:
    doing = f", in {row.tool}" if row.tool else ""
    if request := row.request:
        doing = f" for the user to answer its {request.tool} {one_line(request.subject, 200)}"
    return f"- {row.name} ({row.id}): {row.state}{doing}"
