"""Records what an outside program that uses its own login says that it has spent.

The Hall has not seen those calls and nobody bills them to a key, so they count towards no dollar cap.
"""

import math
from typing import TypeVar

from msgspec.structs import replace

from hall.core.flat_records import ReportedRecord
from hall.core.hall_state import HallState
from hall.core.records import Agent
from raider_worker.protocol import stream
from raider_worker.protocol.conversation import Usage

_Started = TypeVar("_Started", stream.RunStarted, stream.AgentStarted)


def start(hall: HallState, agent: Agent, event: _Started) -> _Started:
    """The cost of each run is unknown until its own report."""
    if not agent.role.logs_in or agent.is_workflow:
        return event
    _count_silent(agent, 1)
    _save(hall, agent, 0.0, 0)
    return replace(event, logs_in=True)


def record(hall: HallState, agent: Agent, event: stream.ModelUsage) -> stream.ModelUsage:
    """A program reports zero for a model whose price it lacks, so zero counts as unknown."""
    dollars = event.cost_usd if event.cost_usd and 0 < event.cost_usd < math.inf else 0.0
    usage = Usage(event.input_tokens, event.output_tokens, event.cache_read_tokens, event.cache_write_tokens)
    if agent.spend.awaits_report == bool(dollars):
        _count_silent(agent, -1 if dollars else 1)
    for spend in (agent.spend, agent.tree.spend):
        spend.add(event.model or agent.runner, usage, 0.0)
        spend.reported += dollars
    _save(hall, agent, dollars, usage.tokens)
    return replace(event, cost_usd=dollars or None, reported=True)


def _count_silent(agent: Agent, change: int) -> None:
    agent.spend.awaits_report = change > 0
    for spend in (agent.spend, agent.tree.spend):
        spend.silent_agents += change


def _save(hall: HallState, agent: Agent, dollars: float, tokens: int) -> None:
    hall.save(ReportedRecord(hall.now, agent.lead_id, agent.id, dollars, tokens))
    hall.touch_tree(agent.tree)
