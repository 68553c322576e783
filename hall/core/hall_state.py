"""The core's state: the live trees, the queues, and the effects of the current event."""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable

from hall.core.agent_states import BREAKABLE, LIVE, TRANSITIONS, State
from hall.core.events import Effect, PublishEvent, ReplyToWorker, SaveRecord
from hall.core.fair_queue import FairQueue
from hall.core.records import Agent, GoalCheck, Merge, Record, Reservation, Tree
from hall.protocol.accounting import Charge, HallLimits, LastDay
from raider_worker.protocol import stream
from raider_worker.protocol.tool_calls import Result


class HallState:
    def __init__(self) -> None:
        self.trees: dict[str, Tree] = {}
        self.live: dict[str, Agent] = {}
        self.counts: Counter[State] = Counter()  # of live agents
        self.slots: dict[str, OrderedDict[str, Agent]] = {}  # only the first lead of each may run
        self.to_wake: dict[str, Agent] = {}  # admitted, and have a process
        self.to_launch: OrderedDict[str, Agent] = OrderedDict()  # admitted, but need room for a process
        self.requests: dict[str, Agent] = {}  # waiting for the user's answer
        self.merges: dict[str, Merge] = {}  # by author
        self.merge_queue: OrderedDict[str, Merge] = OrderedDict()
        self.current_merge: Merge | None = None
        # By tree: a value that is equal for trees whose commands get the same environment.
        self.environment_of: Callable[[str], object] = lambda tree_id: tree_id
        self.checks_due: OrderedDict[str, Agent] = OrderedDict()  # by tree: the lead whose target is next
        self.checking: Agent | None = None  # the lead whose target is being checked
        self.goal_checks: OrderedDict[tuple[str, str], GoalCheck] = OrderedDict()  # by waiter and key
        self.current_goal_check: GoalCheck | None = None  # the first of those
        self.late_closes: dict[str, Agent] = {}  # ended, but their worktrees are still closing
        self.waiting_trees: dict[str, Tree] = {}  # where an agent may wait for a task or a merge
        self.memory_short = False
        self.spare_mb = math.inf  # above the reserve, as last measured
        self.starting: dict[str, tuple[float, int]] = {}  # by outside agent: its launch time and megabytes
        self.processes = 0
        self.max_processes: float = math.inf  # limited by file descriptors

        self.limits = HallLimits()
        self.missions: FairQueue[Agent] = FairQueue()  # of detached leads
        self.places: FairQueue[Agent] = FairQueue()  # under `limits.agents`
        self.calls: FairQueue[Reservation] = FairQueue()  # that their trees' budgets have room for
        self.uncapped_calls: OrderedDict[str, Reservation] = (
            OrderedDict()
        )  # waiting, not yet for the day's cap
        self.day = LastDay()
        self.reserved: dict[str, float] = {}  # dollars, by the key of a call in flight
        self.last_charges: dict[str, Charge] = {}  # by model
        self.followed: set[str] = set()  # the agents that clients are following
        self.underestimates: dict[str, Charge] = {}  # by model: its largest call above its reservation
        self.deadlines: list[tuple[float, str]] = []  # a heap of the earliest times that trees can time out

        self.now = 0.0
        self.new_calls: list[Reservation] = []
        self.effects: list[Effect] = []
        self.changed_agents: dict[str, Agent] = {}
        self.changed_trees: dict[str, Tree] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self.live or self.merges or self.late_closes)

    @property
    def is_checking(self) -> bool:
        """No two checks run at once."""
        return bool(self.current_merge or self.checking or self.current_goal_check)

    @property
    def needs_timer(self) -> bool:
        return bool(self.waiting_trees or self.deadlines or self.calls.waiting)

    @property
    def lacks_memory(self) -> bool:
        """For the next launch. A program that is still starting has not yet taken its memory."""
        needed = program_mb(next(iter(self.to_launch.values()))) if self.to_launch else 0
        promised = sum(size for _, size in self.starting.values()) if needed else 0
        return self.memory_short or (needed > 0 and needed + promised > self.spare_mb)

    @property
    def has_room(self) -> bool:
        return not self.lacks_memory and self.processes < self.max_processes

    def touch(self, agent: Agent) -> None:
        agent.last_activity = self.now
        self.changed_agents[agent.id] = agent

    def touch_tree(self, tree: Tree) -> None:
        self.changed_trees[tree.id] = tree

    def save(self, record: Record) -> None:
        self.effects.append(SaveRecord(record))

    def reply(self, agent: Agent, key: str, body: object) -> None:
        self.effects.append(ReplyToWorker(agent, key, body))

    def publish(self, agent: Agent, event: stream.StreamEvent) -> None:
        self.effects.append(PublishEvent(agent, event))

    def answer_call(self, agent: Agent, key: str, result: Result) -> None:
        call = agent.calls[key]
        call.result = result
        for wait in BREAKABLE:
            agent.waits[wait].pop(key, None)
        if agent.is_workflow:
            self.touch(agent)  # for `workflows.advance`
        self.save(call)
        self.reply(agent, key, result)

    def add_live(self, agent: Agent) -> None:
        self.trees[agent.tree_id] = agent.tree
        self.live[agent.id] = agent.tree.live[agent.id] = agent
        self.counts[agent.state] += 1
        if agent.parent:
            agent.parent.live_children[agent.id] = agent
        self.touch(agent)
        self.touch_tree(agent.tree)

    def move(self, agent: Agent, state: State) -> None:
        if state == agent.state:
            return
        if state not in TRANSITIONS[agent.state]:
            raise AssertionError(f"{agent.id} cannot go from {agent.state} to {state}")
        was_live, was = agent.live, agent.state
        agent.state = state
        self.touch(agent)
        if agent.parent and was == "interrupted":
            del agent.parent.interrupted_children[agent.id]
        elif agent.parent and state == "interrupted":
            agent.parent.interrupted_children[agent.id] = agent
        if not was_live:
            if state in LIVE:
                self.add_live(agent)
            return
        self.counts[was] -= 1
        if state in LIVE:
            self.counts[state] += 1
            return
        del self.live[agent.id], agent.tree.live[agent.id]
        if agent.parent:
            del agent.parent.live_children[agent.id]
        self.touch_tree(agent.tree)


def program_mb(agent: Agent) -> int:
    """The memory that its outside program is expected to take, if it has one."""
    program = agent.tree.settings.runners.get(agent.runner)
    return program.memory_mb if program else 0
