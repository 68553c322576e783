"""`hall ps`. It reads the store itself, so it answers however busy the Hall is, and when there is none."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from hall.core.agent_states import HALL_DIED, LIVE
from hall.core.records import Agent
from hall.core.reports import agent_row
from hall.core.team_text import failure_state
from hall.store.reader import read_store
from hall.surfaces.commands.concerns import show_concerns, show_waiting_deliveries, workspace_concerns
from hall.surfaces.terminal.report import write, write_json, write_table
from hall.views.delivery import delivery_label
from hall.views.text import (
    counted,
    describe_cost,
    format_duration,
    format_tokens,
    group_label,
    name_affixes,
    one_line,
)
from hall.views.waits import model_labels, wait_lines
from hall.workspace.lock import is_locked


def list_agents(root: Path, *, everything: bool) -> tuple[list[Agent], int]:
    """Returns the agents to show, and the number of interrupted leads."""
    with read_store(root) as store:
        agents = store.agents() if everything else store.agents(*LIVE, "interrupted")
    if not is_locked(root):
        mark_interrupted(agents)
    interrupted = sum(agent.state == "interrupted" and agent.parent_id is None for agent in agents)
    return [agent for agent in agents if everything or agent.live], interrupted


def mark_interrupted(agents: Iterable[Agent]) -> None:
    """Agents that are stored as live are really interrupted if no Hall is running."""
    for agent in agents:
        if agent.live:
            agent.state, agent.outcome, agent.pid, agent.tool = "interrupted", HALL_DIED, None, None
            agent.request = agent.waits_for = None


def show_ps(root: Path, *, everything: bool, as_json: bool) -> None:
    agents, interrupted = list_agents(root, everything=everything)
    now = time.time()
    if as_json:
        write_json(agents=[agent_row(agent, now) for agent in agents], **workspace_concerns(root)._asdict())
        return
    if agents:
        head = ("ID", "NAME", "STATE", "PID", "IDLE", "TOKENS", "COST", "TOOL", "TASK")
        write_table([head, *(_row(agent, depth, now) for agent, depth in in_tree_order(agents))])
    else:
        write("No agent is running.")
    for line in wait_lines(agents, now):
        write(line)
    for agent in agents:
        if (request := agent.request) and request.verdict:
            how = f"`hall approve {agent.id}` or `hall deny {agent.id}`"
            write(one_line(f"{agent.name} waits for {how}: {request.tool} {request.subject}"))
    paused = [agent for agent in agents if agent.state == "interrupted" and agent.parent_id is None]
    for lead in paused:
        assert lead.outcome is not None
        start = "" if lead.attached else "`hall start` or "
        write(one_line(f"{lead.name} waits for {start}`hall resume {lead.id}`: {lead.outcome.error}"))
    if interrupted and not paused:
        write(f"{counted(interrupted, 'tree')} interrupted; `hall ps --all` says why.")
    show_waiting_deliveries(root)
    show_concerns(workspace_concerns(root))


def in_tree_order(agents: list[Agent]) -> list[tuple[Agent, int]]:
    """The agents of a workflow's group stay together."""
    paths: dict[str | None, tuple[tuple[int, int], ...]] = {}
    starts: dict[tuple[str | None, str], int] = {}
    for number, agent in enumerate(agents):
        start = starts.setdefault((agent.parent_id, agent.group), number) if agent.group else number
        paths[agent.id] = (*paths.get(agent.parent_id, ()), (start, number))
    return [(agent, len(paths[agent.id]) - 1) for agent in sorted(agents, key=lambda agent: paths[agent.id])]


def merge_labels(agent: Agent) -> Iterator[str]:
    """Yields the delivery and the merge problems, which the agent's state does not show."""
    if (delivery := agent.delivery_row) and not agent.live:
        yield delivery_label(delivery)
        return
    if (branch := agent.branch) is None:
        return
    if branch.failure:
        yield failure_state(branch.failure)
    if branch.unfinished:
        yield "merged unfinished"
    if branch.unreviewed:
        yield "not reviewed"


def name_cell(agent: Agent) -> str:
    return agent.name.join(name_affixes(group_label(agent.group), agent.is_workflow))


def usage_cells(agent: Agent, now: float) -> tuple[str | None, str, str]:
    """Returns the columns IDLE, TOKENS and COST."""
    idle = format_duration(now - agent.last_activity) if agent.live else None
    return idle, format_tokens(agent.spend.usage.tokens), describe_cost(agent.spend.cost, unknown="?")


def _row(agent: Agent, depth: int, now: float) -> tuple[object, ...]:
    reason = (cause := agent.outcome or agent.waits_for) and cause.reason
    state = f"{agent.state} ({reason})" if reason else agent.shown_state
    return (
        agent.id,
        "· " * depth + name_cell(agent),
        ", ".join([state, *model_labels(agent), *merge_labels(agent)]),
        agent.pid,
        *usage_cells(agent, now),
        agent.tool,
        one_line(agent.description, 50),
    )
