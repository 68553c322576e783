"""The agents' activity above the prompt, and the status line below it."""

import time
from itertools import chain, islice

from rich.text import Text

from hall.surfaces.chat.conversation_view import ConversationView
from hall.views.text import (
    cost_cell,
    counted,
    describe_cost,
    format_duration,
    format_tokens,
    format_wait,
    one_line,
)
from hall.views.tree_frame import spinner
from hall.views.tree_state import LIVE_STATES, Agent

_AGENTS_SHOWN = 4
_WIDE = 50


def count_subagents(view: ConversationView) -> int:
    live = sum(len(view.tree_state.by_state[state]) for state in LIVE_STATES)
    return live - bool(view.lead and view.lead.state in LIVE_STATES)


def activity(view: ConversationView, width: int, *, is_busy: bool) -> list[Text]:
    now, lines = time.time(), []
    mark = (f"{spinner(now)} ", "cyan")
    if view.turn and view.lead:
        what = "compacting" if view.turn.cause == "compact" else describe_activity(view.lead, now)
        clock = f" · {format_duration(now - view.turn.time)} · Esc" + " interrupts" * (width >= _WIDE)
        lines.append(Text.assemble(mark, one_line(what, width - len(clock) - 2), (clock, "dim")))
    elif is_busy:
        lines.append(Text.assemble(mark, "starting"))
    live = chain.from_iterable(view.tree_state.by_state[state] for state in LIVE_STATES)
    for agent in islice((agent for agent in live if agent.parent), _AGENTS_SHOWN):
        lines.append(Text.assemble(mark, f"{agent.name} ", (describe_activity(agent, now), "dim")))
    if (rest := count_subagents(view) - _AGENTS_SHOWN) > 0:
        lines.append(Text(f"  and {rest:,} more", "dim"))
    return lines


def describe_activity(agent: Agent, now: float) -> str:
    if agent.wait:
        return format_wait(agent.wait[0] - now, agent.wait[1])
    if agent.state == "waiting" and agent.busy_children:
        awaited = sum(call.startswith("agent ") for call in agent.tools.values())
        return f"waiting for {counted(awaited or agent.busy_children, 'agent')}"
    if agent.state != "running":
        return agent.state
    return next(reversed(agent.tools.values()), "writing" if agent.writing else "thinking")


def status_line(view: ConversationView, model: str, width: int, mode: str = "") -> Text:
    """Uses the longest wording that fits. The model's name is shortened first."""
    used, size = view.context or (0, 0)
    share = f"{100 * used // size}%" if size else ""
    agents, cost = count_subagents(view), view.tree_state.cost
    running = counted(agents, "agent") if agents else ""
    context = share and f"context {share} of {format_tokens(size)}"
    long = (mode and f"{mode} mode", context, describe_cost(cost), running and f"{running} running")
    figures = " · ".join(filter(None, long))
    if len(figures) + len(model) + 3 > width:
        short_mode = mode.removesuffix("Permissions")
        figures = " · ".join(filter(None, (short_mode, share, cost_cell(cost), running)))
    line = " · ".join(filter(None, (one_line(model, width - len(figures) - 3), figures)))
    return Text(one_line(line, width), "cyan" if mode == "plan" else "dim")
