"""Tracks the state of a tree's agents from events, in constant time per event."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import asdict

from hall.core.team_text import failure_state, merge_state
from hall.views.delivery import delivery_label, describe_step
from hall.views.goal import describe_check
from hall.views.text import group_label, one_line
from raider_worker.protocol import stream
from raider_worker.protocol.cost import Cost
from raider_worker.protocol.rows import WaitsFor
from raider_worker.protocol.runners import WORKFLOW_RUNNER
from raider_worker.protocol.stream import JsonObject

END_STATES = ("completed", "failed", "cancelled", "interrupted")
LIVE_STATES = ("running", "waiting", "queued")
STATES = (*LIVE_STATES, *END_STATES)

NameOf = Callable[[str], str | None]  # by agent id

_NAME_WIDTH = 40
_TEXT_WIDTH = 200

# The arguments that best describe a call, in order of preference.
_SUBJECT_ARGUMENTS = ("command", "pattern", "path", "url", "query", "subject", "description")


@dataclass(eq=False)
class Agent:
    """All text fields are single printable lines."""

    id: str
    number: int  # in order of appearance
    name: str
    since: float
    has_identity: bool = False  # until then, its name is its id
    parent: "Agent | None" = None
    description: str = ""
    background: bool = False
    is_workflow: bool = False
    group: str = ""  # the label under which a workflow has started it
    state: str = "running"
    end_reason: str = ""  # why it did not complete
    merge: str = ""  # the state of its last merge, if that did not succeed
    delivery: str = ""  # what the Hall is doing with its work, or what has become of it
    elapsed: float = 0.0  # of its runs that have ended
    tokens: int = 0
    cost: Cost = field(default_factory=Cost)
    tools: dict[str, str] = field(default_factory=dict)  # calls in flight
    wait: tuple[float, str] | None = None  # until when, and why
    waits_for: WaitsFor | None = None  # its message is not yet printable
    fallback: str = ""  # the model that answers in place of its own
    first_model: str = ""  # that it has called through the gateway
    writing: bool = False
    busy_children: int = 0
    group_starts: dict[str, int] = field(default_factory=dict)  # the number of each group's first child

    @property
    def place(self) -> tuple[int, int]:
        """Orders siblings by their start, but keeps a group together."""
        starts = self.parent.group_starts if self.parent else {}
        return starts.get(self.group, self.number), self.number

    def lineage(self) -> list["Agent"]:
        """Returns the path from the lead to this agent."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def age(self, now: float) -> float:
        return self.elapsed if self.state in END_STATES else self.elapsed + now - self.since


class TreeState:
    def __init__(self, name_of: NameOf | None = None) -> None:
        """`name_of` names an agent whose first events come before the one that carries its name."""
        self._name_of = name_of
        self.agents: dict[str, Agent] = {}
        self.by_state: dict[str, dict[Agent, None]] = {state: {} for state in STATES}  # ordered sets
        self.since: float | None = None
        self.tokens = 0
        self._cost = Cost()
        self._silent: set[Agent] = set()  # their programs have not reported all of their cost
        self._unknown: set[Agent] = set()  # those of them that have left an earlier run unreported
        self._names: Counter[str] = Counter()

    @property
    def cost(self) -> Cost:
        return self._cost + Cost(is_partial=bool(self._silent))

    def set_total(self, cost: Cost) -> None:
        """For a total that covers more than the events did. It stays partial until the next one."""
        self._cost = cost

    def apply(self, event: stream.StreamEvent) -> Agent | None:
        """Applies an event and returns the agent that it concerns."""
        now = event.time or time.time()
        if isinstance(event, stream.RunFinished):
            self._apply_result(event, now)
            return None
        if not event.agent_id or isinstance(event, stream.AgentWarning):
            return None
        self.since = self.since or now
        agent = self._agent(event.agent_id, now)
        match event:
            case stream.RunStarted() | stream.AgentStarted():
                self._set_identity(agent, asdict(event), now)
                self._set_state(agent, "running", now)
                agent.tools.clear()
                agent.wait, agent.writing, agent.end_reason, agent.delivery = None, False, "", ""
                if event.logs_in:
                    (self._unknown if agent in self._silent else self._silent).add(agent)
                    agent.cost += Cost(is_partial=True)
            case stream.RunState():
                self._set_state(agent, event.state, now)
            case stream.AgentState():
                self._set_state(agent, event.state, now)
                if agent.waits_for:
                    agent.wait = None
                agent.waits_for = event.waits_for or None
            case stream.ModelSwitched():
                model = f"{event.engine}/{event.model}" if event.fallback else ""
                agent.wait, agent.fallback = None, one_line(model, _TEXT_WIDTH)
            case stream.AgentFinished():
                self._set_identity(agent, asdict(event), now)
                self._set_state(agent, event.status, now)
                agent.end_reason = _end_reason(event)
                agent.elapsed = max(agent.elapsed, event.elapsed)  # its start may have been missed
            case stream.MergeFinished():
                agent.merge = "" if event.status in ("merged", "needs_review") else merge_state(event.status)
            case stream.DeliveryUpdated():
                is_own_turn = event.step == "sent_back"
                agent.delivery = "" if is_own_turn else one_line(describe_step(event), _TEXT_WIDTH)
            case stream.GoalStarted():
                agent.delivery = one_line(describe_check(event) or "", _TEXT_WIDTH)
            case stream.GoalFinished():
                agent.delivery = ""
            case stream.TextDelta():
                agent.wait, agent.writing = None, True
            case stream.ModelWait():
                agent.wait = (now + event.seconds, one_line(event.reason, _TEXT_WIDTH))
                agent.writing = False
            case stream.ModelUsage():
                agent.wait, agent.writing = None, False
                if not (agent.first_model or event.reported):
                    agent.first_model = event.model
                self._add_usage(agent, event)
            case stream.ToolCall():
                agent.writing = False
                agent.tools[event.call] = describe_call(event.name, event.arguments)
            case stream.ToolResult():
                agent.tools.pop(event.call, None)
        if not agent.has_identity and self._name_of and (name := self._name_of(agent.id)):
            self._set_identity(agent, {"name": name}, now)
        return agent

    def _agent(self, agent_id: str, now: float) -> Agent:
        if agent_id not in self.agents:
            agent = Agent(agent_id, len(self.agents), one_line(agent_id, _NAME_WIDTH), now)
            self.agents[agent_id] = agent
            self.by_state[agent.state][agent] = None
        return self.agents[agent_id]

    def _set_identity(self, agent: Agent, fields: JsonObject, now: float) -> None:
        if not agent.has_identity:
            agent.has_identity = True
            name = one_line(fields.get("name") or fields.get("agent") or "lead", _NAME_WIDTH)
            self._names[name] += 1
            agent.name = name if self._names[name] == 1 else f"{name}#{self._names[name]}"
        if fields.get("parent") and agent.parent is None:
            agent.parent = self._agent(fields["parent"], now)
            agent.parent.busy_children += agent.state not in END_STATES
        agent.description = one_line(fields.get("description") or "", _TEXT_WIDTH) or agent.description
        agent.background = fields.get("background", agent.background)
        agent.is_workflow |= fields.get("runner") == WORKFLOW_RUNNER
        agent.group = group_label(fields.get("group")) or agent.group
        if agent.group and agent.parent:
            agent.parent.group_starts.setdefault(agent.group, agent.number)

    def _set_state(self, agent: Agent, state: str, now: float) -> None:
        if state == agent.state or state not in STATES:
            return
        if (state in END_STATES) != (agent.state in END_STATES):
            agent.elapsed, agent.since = agent.age(now), now
            if agent.parent:
                agent.parent.busy_children += -1 if state in END_STATES else 1
        del self.by_state[agent.state][agent]
        self.by_state[state][agent] = None
        agent.state = state

    def _add_usage(self, agent: Agent, event: stream.ModelUsage) -> None:
        tokens, dollars = event.input_tokens + event.output_tokens, event.cost_usd or 0.0
        cost = Cost(dollars, dollars) if event.reported else Cost(dollars, is_partial=event.cost_usd is None)
        if event.reported and not dollars:
            self._silent.add(agent)
            agent.cost += Cost(is_partial=True)
        elif cost.reported and agent in self._silent and agent not in self._unknown:
            self._silent.remove(agent)
            agent.cost = Cost(agent.cost.known, agent.cost.reported)
        agent.tokens, agent.cost = agent.tokens + tokens, agent.cost + cost
        self.tokens, self._cost = self.tokens + tokens, self._cost + cost

    def _apply_result(self, document: stream.RunFinished, now: float) -> None:
        """The final result overrides the tracked state, because events may have been missed."""
        for row in document.agents:
            agent = self._agent(row.id, now)
            self._set_identity(agent, asdict(row), now)
            self._set_state(agent, row.state, now)
            agent.tokens, agent.cost = row.tokens, Cost.of(row)
            merge = row.worktree.merge if row.worktree else None
            agent.merge = failure_state(merge) if merge else ""
            agent.delivery = delivery_label(row.delivery) if row.delivery else ""
            agent.elapsed = row.elapsed or agent.elapsed
            # The run's own error is printed in full below the tree.
            if agent.end_reason in ("", one_line(document.error or "", _TEXT_WIDTH)):
                agent.end_reason = one_line(row.reason or "", _TEXT_WIDTH)


def _end_reason(end: stream.AgentFinished) -> str:
    """A tree-wide failure gets only its keyword, since the run's error explains it."""
    is_own_failure = end.status == "failed" and end.reason != "budget"
    return one_line((is_own_failure and end.error) or end.reason or "", _TEXT_WIDTH)


def describe_call(name: str, arguments: object) -> str:
    values = arguments if isinstance(arguments, dict) else {}
    candidates = (*(values.get(key) for key in _SUBJECT_ARGUMENTS), *values.values())
    subject = next((value for value in candidates if isinstance(value, str)), "")
    return one_line(f"{name} {subject}", _TEXT_WIDTH)
