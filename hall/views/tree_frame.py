"""Draws the agent tree to fit a terminal, in time that depends on the screen, not the agent count."""

from itertools import chain, islice

from rich.text import Text

from hall.views.text import (
    cost_cell,
    counted,
    describe_cost,
    format_duration,
    format_since,
    format_tokens,
    format_wait,
    name_affixes,
    one_line,
)
from hall.views.tree_state import END_STATES, Agent, TreeState

_MAX_ROWS = 40
_MAX_WIDTH = 130
_GAP = "  "
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
MARKS = {
    "running": ("•", "cyan"),
    "waiting": ("◦", "blue"),
    "queued": ("·", "dim"),
    "completed": ("✓", "green"),
    "failed": ("✗", "red"),
    "cancelled": ("⊘", "yellow"),
    "interrupted": ("⊘", "yellow"),
}


def draw_tree(tree: TreeState, width: int, height: int, now: float, *, final: bool = False) -> Text:
    """A final frame stays on the screen, so it has no spinner and leaves the totals to the closing line."""
    width = max(min(width - 1, _MAX_WIDTH), 1)
    shown = _visible_agents(tree, max(min(height - 3, _MAX_ROWS), 1))
    hidden = len(tree.agents) - len(shown)
    lines = _rows(shown, width, now, final)
    if hidden:
        totals = f" ({_state_counts(tree)} in all)" if final else ""
        lines.append(Text(f"… {hidden:,} more{totals}", "dim"))
    lines.append(Text() if final else _totals(tree, width, now))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return Text("\n", no_wrap=True, end="").join(lines[: max(height, 1)])


def _visible_agents(tree: TreeState, max_rows: int) -> list[Agent]:
    """Returns the most relevant agents and their ancestors, in tree order."""
    states = tree.by_state
    failed = reversed(states["failed"])
    candidates = chain(
        islice(tree.agents.values(), 1),
        islice(failed, max_rows // 4),
        states["running"],
        states["waiting"],
        failed,
        states["queued"],
        *(reversed(states[end]) for end in ("interrupted", "cancelled", "completed")),
    )
    chosen: dict[Agent, None] = {}
    for agent in chain.from_iterable(candidate.lineage() for candidate in candidates):
        if len(chosen) == max_rows:
            break
        chosen[agent] = None
    return sorted(chosen, key=lambda agent: [ancestor.place for ancestor in agent.lineage()])


def _rows(agents: list[Agent], width: int, now: float, final: bool) -> list[Text]:
    last_child = {agent.parent: agent for agent in agents}
    labels = [tree_label(agent, last_child, now, final) for agent in agents]
    figures = [_usage_columns(agent, width, now) for agent in agents]
    rest = width - max((figure.cell_len for figure in figures), default=0)
    label_width = min(max((label.cell_len for label in labels), default=0), max(rest // 2, min(rest, 18)))
    descriptions = [Text(agent.description, "dim") for agent in agents]
    rest -= label_width + len(_GAP)
    # What an agent is doing matters more than what it was asked to do.
    widest = max((text.cell_len for text in descriptions), default=0)
    description_width = min(widest, rest * 2 // 5, rest - 24)
    if description_width < 6:
        description_width = 0
    else:
        rest -= description_width + len(_GAP)
    widths, rows = (label_width, description_width, rest), []
    for agent, label, description, figure in zip(agents, labels, descriptions, figures, strict=True):
        cells = zip((label, description, activity_text(agent, now)), widths, strict=True)
        rows.append(Text(_GAP).join(fit_width(cell, size) for cell, size in cells if size > 3) + figure)
    return rows


def spinner(now: float) -> str:
    return _SPINNER[int(now * 10) % len(_SPINNER)]


def fit_width(text: Text, width: int) -> Text:
    text.truncate(width, overflow="ellipsis", pad=True)
    return text


def tree_label(agent: Agent, last_child: dict[Agent | None, Agent], now: float, final: bool) -> Text:
    ancestors = agent.lineage()[1:-1]
    guides = "".join("   " if last_child[ancestor.parent] is ancestor else "│  " for ancestor in ancestors)
    if agent.parent:
        guides += "└─ " if last_child[agent.parent] is agent else "├─ "
    mark, colour = MARKS["failed" if _has_failed_merge(agent) else agent.state]
    if agent.state == "running" and not final:
        mark = spinner(now)
    name = (agent.name, "" if agent.state in (*END_STATES, "queued") else "bold")
    before, after = name_affixes(agent.group, agent.is_workflow)
    after += " &" * agent.background
    return Text.assemble((guides, "dim"), (mark, colour), " ", (before, "magenta"), name, (after, "dim"))


def activity_text(agent: Agent, now: float) -> Text:
    if _has_failed_merge(agent):
        return Text(agent.merge, MARKS["failed"][1])
    colour = MARKS[agent.state][1]
    if agent.state in (*END_STATES, "queued"):
        end_reason = agent.end_reason if agent.state != "completed" else ""
        state = ", ".join(filter(None, [agent.state, agent.delivery]))
        return Text(f"{state}: {end_reason}".removesuffix(": "), colour)
    if agent.delivery:
        return Text(agent.delivery, "blue")
    if held := agent.waits_for:
        return Text(one_line(f"{held.reason} {format_since(held.since, now)}: {held.message}", 200), "yellow")
    if agent.wait:
        until, reason = agent.wait
        return Text(format_wait(until - now, reason), "yellow")
    if agent.is_workflow:
        return _workflow_activity(agent, colour)
    if agent.state == "waiting":
        whom = f" for {counted(agent.busy_children, 'agent')}" if agent.busy_children else ""
        return Text(f"waiting{whom}", colour)
    if agent.tools:
        tool, _, subject = next(reversed(agent.tools.values())).partition(" ")
        others = f" (+{len(agent.tools) - 1})" if len(agent.tools) > 1 else ""
        return Text.assemble((tool, colour), (others, "dim"), " ", subject)
    on = f" on {agent.fallback}" if agent.fallback else ""
    return Text(("writing" if agent.writing else "thinking") + on, "italic")


def _workflow_activity(agent: Agent, colour: str) -> Text:
    """It calls no model, so it never thinks or writes."""
    steps = [call for call in agent.tools.values() if call.partition(" ")[0] not in ("agent", "send_message")]
    waits = [counted(agent.busy_children, "agent")] * bool(agent.busy_children) + steps[::-1][:3]
    return Text(f"waiting for {', '.join(waits)}" if waits else agent.state, colour)


def _has_failed_merge(agent: Agent) -> bool:
    return agent.state == "completed" and bool(agent.merge)


def _usage_columns(agent: Agent, width: int, now: float) -> Text:
    """Formats time, tokens and cost, as far as they fit."""
    cells = (
        (30, f"{format_duration(agent.age(now)):>7}"),
        (50, f"{format_tokens(agent.tokens) if agent.tokens else '':>8}"),
        (64, f"{cost_cell(agent.cost) if agent.tokens or agent.cost.usd != 0 else '':>9}"),
    )
    return Text("".join(cell for needed, cell in cells if width >= needed), "dim")


def _state_counts(tree: TreeState) -> str:
    return ", ".join(f"{len(agents):,} {state}" for state, agents in tree.by_state.items() if agents)


def _totals(tree: TreeState, width: int, now: float) -> Text:
    """Uses the longest wording that fits. The cost is always kept."""
    clock = format_duration(now - (tree.since or now))
    spent = f"{format_tokens(tree.tokens)} tokens · {describe_cost(tree.cost)}"
    ended = sum(len(tree.by_state[end]) for end in END_STATES)
    wordings = (
        f"{_state_counts(tree)} · {clock} · {spent}",
        f"{ended:,}/{len(tree.agents):,} ended · {clock} · {spent}",
        f"{clock} · {spent}",
        f"{clock} · {describe_cost(tree.cost)}",
    )
    return Text(
        next((line for line in wordings if len(line) <= width), cost_cell(tree.cost, "cost unknown")), "dim"
    )
