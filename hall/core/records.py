"""The core's records. Struct fields are stored; attributes set in `__post_init__` are only in memory."""

import math
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct

from hall.core.agent_states import LIVE, State, Waits
from hall.core.branch_records import Attempt, BestOf, Branch, Delivery, Goal, Landing
from hall.core.flat_records import (
    CallRecord,
    MailRecord,
    ReportedRecord,
    RoleRecord,
    ServiceRecord,
    SlotRecord,
    SpendRecord,
)
from hall.core.tasks import Board, Task
from hall.protocol.accounting import Charge, Spend
from hall.protocol.git_jobs import Commands, MergeResult, branch_of
from hall.protocol.overlaps import Overlap
from raider_worker.protocol.approvals import Request
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.rows import ContextUse, DeliveryRow, Denial, GoalRow, TargetCheck, WaitsFor
from raider_worker.protocol.settings import Settings

if TYPE_CHECKING:  # `hall ps` needs no roles, and importing them is slow
    from raider_worker.protocol.role import Role

MAX_DESCRIPTION = 200


@dataclass
class ConversationState:
    """Not stored, because a conversation ends with its client."""

    turn: int = 0
    in_turn: bool = False
    cancelled: bool = False  # the current turn
    held: bool = False  # the user is typing, so only the user begins a turn
    due: Literal["nothing", "mail", "user"] = "nothing"  # what is unread
    compacts: bool = False  # in its next turn
    finishes: bool = False  # once no turn is due and no subagent is live
    outcome: Outcome | None = None  # of the last turn

    @property
    def is_busy(self) -> bool:
        """A turn is running, or a user message is about to start one."""
        return self.in_turn or self.due == "user"


class Agent(Struct, kw_only=True, dict=True, eq=False):
    id: str
    tree_id: str
    lead_id: str
    parent_id: str | None = None
    depth: int = 0
    name: str
    definition: str
    engine: str
    model: str
    description: str = ""
    runner: str = "raider"
    group: str = ""  # the labels that its workflow has put it under
    session: str | None
    slot: bool = False  # leads of this name run one at a time
    attached: bool = False  # a lead that must not outlive its client

    state: State = "queued"
    between_turns: bool = False  # the lead of a conversation, with nothing to do
    run: int = 1
    background: bool = False
    call_key: str = ""
    call_id: str = ""
    ending: Outcome | None = None  # decided, but its process or children have not ended yet
    outcome: Outcome | None = None
    crashes: int = 0
    last_text: str = msgspec.field(default="", name="said")  # the model's latest text in this run
    request: Request | None = None  # waiting for the user's answer
    waits_for: WaitsFor | None = None  # while a model call is held
    interrupted_wait: WaitsFor | None = None  # until a call is answered
    fallback: str | None = None  # the `engine/model` that answers in place of its own
    denied: list[Denial] = []
    edited: list[str] = []  # the files that its tools have written outside a worktree, as it named them
    frozen_note: str = ""  # its last attempt to change a frozen file, even if that was put right
    test_config: list[str] = []  # the test runners' files that it has changed under `protect`
    branch: Branch | None = None
    landings: list[Landing] = []  # of its branch, the oldest first; merges onto a run branch are left out
    delivery: Delivery | None = None  # of a lead whose branch is a run branch
    best_of: BestOf | None = None  # of the lead of a `--best-of` run
    attempt: Attempt | None = None  # of each of its attempts
    attempt_id: str = ""  # of the attempt that it is, or that it works below
    goal: Goal | None = None

    spend: Spend
    last_charge: Charge | None = None
    in_flight: dict[str, Charge] = {}  # under a cap, by call: what it counts as if the Hall dies
    warned: dict[str, float] = {}  # by the limit that it was told is near: what was left then
    wrapped_up: str = ""  # of a lead: the limit that it had been told was near when it completed
    kept_answer: str | None = None  # of a lead whose run only serves a merge: its answer to the task
    kept_output: Any = msgspec.UNSET  # the structured output that goes with `kept_answer`
    context: ContextUse | None = None  # of a lead, after its last model call
    pid: int | None = None
    node: str | None = None  # of a cluster, until its worker is known to be gone from there
    tool: str | None = None
    started: float = 0
    last_activity: float = 0

    def __post_init__(self) -> None:
        self.tree: Tree
        self.role: Role
        self.parent: Agent | None = None
        self.children: list[Agent] = []
        self.live_children: dict[str, Agent] = {}
        self.interrupted_children: dict[str, Agent] = {}
        self.waits = Waits()
        self.inbox: dict[str, MailRecord] = {}  # until acknowledged
        self.mail_ids: set[str] = set()
        self.calls: dict[str, CallRecord] = {}
        self.open_tools: dict[str, str] = {}
        self.reading: dict[str, list[Agent]] = {}  # by open call: the authors whose branches it reads
        self.writing: dict[str, str] = {}  # by open call: the file
        self.has_process = False
        self.answer: str | None = None  # the final answer sent with its last FetchMail
        self.replies: dict[str, object] = {}  # by key; delivered with its next permit
        self.holds: dict[str, WaitsFor] = {}  # by call, the oldest first
        self.reservations: dict[str, Reservation] = {}  # by call, waiting or in flight
        self.needs_model = True  # False from a model's answer until a tool call
        self.active: set[str] = (
            set()
        )  # of a lead: its agents that do not just wait for each other or the user
        self.asking: set[str] = set()  # of a lead: its agents that wait for the user
        self.conversation: ConversationState | None = None  # a lead that works in turns
        self.fetches = 0  # of a delivering lead: how often its push was behind in this run
        self.attended = False  # a lead whose client can ask at a terminal
        self.published_state: tuple[State, WaitsFor | None] | None = None

    @property
    def label(self) -> str:
        return f"{self.name} ({self.id})"

    @property
    def model_in_use(self) -> str:
        """An outside program's default model is known from its first call through the gateway."""
        return self.model or next((one for one in self.spend.models if one != self.runner), "")

    @property
    def is_workflow(self) -> bool:
        return self.runner == "workflow"

    @property
    def own_branch(self) -> Branch:
        """For an agent that is known to be isolated."""
        assert self.branch is not None
        return self.branch

    @property
    def own_delivery(self) -> Delivery:
        """For a lead that is known to deliver."""
        assert self.delivery is not None
        return self.delivery

    @property
    def own_goal(self) -> Goal:
        """For a lead that is known to have one."""
        assert self.goal is not None
        return self.goal

    @property
    def goal_row(self) -> GoalRow | None:
        goal = self.goal
        return GoalRow(goal.command, goal.passed, goal.attempts) if goal and goal.command else None

    @property
    def has_final_steps(self) -> bool:
        """Its final answer does not end its run yet."""
        return self.parent is None and bool(self.delivery or self.goal)

    @property
    def run_branch(self) -> str | None:
        """The run branch that its own branch merges onto. A lead's merges onto the tree's target."""
        lead = self.lead
        if self.attempt_id and not self.attempt and (branch := self.tree.agents[self.attempt_id].branch):
            return branch_of(branch.name)
        is_open = lead is not self and lead.delivery is not None and not lead.delivery.is_finished
        return branch_of(lead.own_branch.name) if is_open else None

    @property
    def target(self) -> str | None:
        return self.run_branch or self.tree.target

    @property
    def delivery_row(self) -> DeliveryRow | None:
        if (delivery := self.delivery) is None:
            return None
        return DeliveryRow(
            mode=delivery.mode,
            state=delivery.state,
            branch=branch_of(self.own_branch.name),
            base=delivery.base,
            **msgspec.structs.asdict(delivery.size),
            check=delivery.check,
            url=delivery.url or None,
            draft=delivery.draft,
            error=delivery.error or None,
            protected=delivery.guarded,
        )

    @property
    def live(self) -> bool:
        return self.state in LIVE

    @property
    def shown_state(self) -> str:
        """The state for people, who read `waiting` as blocked."""
        return "idle" if self.state == "waiting" and self.between_turns else self.state

    @property
    def stopping(self) -> bool:
        return self.ending is not None and self.ending.status != "completed"

    @property
    def is_done(self) -> bool:
        """It has given its final answer, and has got nothing more to do since."""
        return self.ending is not None and not (self.stopping or self.inbox or self.live_children)

    @property
    def lead(self) -> "Agent":
        return self.tree.agents[self.lead_id]

    @property
    def lineage(self) -> list["Agent"]:
        """This agent and its ancestors."""
        return [self, *self.parent.lineage] if self.parent else [self]

    @property
    def subtree(self) -> list["Agent"]:
        """This agent and its descendants."""
        return [self, *(each for child in self.children for each in child.subtree)]

    @property
    def branch_owner(self) -> "Agent | None":
        """The agent whose worktree it works in."""
        return next((agent for agent in self.lineage if agent.branch), None)


@dataclass(eq=False)
class Reservation:
    """For one model call. See `spending`."""

    agent: Agent
    key: str
    model: str
    most: Charge
    likely: Charge


Waiters = dict[tuple[str, str], Agent]  # by the agent's id and its call's key, the oldest first


@dataclass(eq=False)
class Merge:
    """A requested merge. It is not stored: after a crash, its waiters request it again."""

    author: Agent
    target: str
    commands: Commands
    no_retry_reason: str = ""  # why the author cannot be resumed
    by_user: bool = False
    delivers: bool = False  # it is a step of its author's delivery
    lands: bool = True  # otherwise the commits are only prepared and checked
    goal: str = ""  # of a delivery: the command that must pass too
    review_fix: bool = False  # a fix by its author is returned for review, and not merged
    resumed_parent: float = 0  # when a send-back resumed its author's parent, which had ended
    sends_back: bool = False  # if this attempt fails, prepare the worktree for a fix
    waiters: Waiters = field(default_factory=dict)
    stage: Literal["author", "queued", "merging"] = "author"
    tasks: list[Task] = field(default_factory=list)  # that this attempt would complete
    behind: list["Merge"] = field(default_factory=list)  # the rest of the running batch, if it is the first
    started: float = 0  # when that batch did
    aborted: bool = False  # that batch is
    suspected_of: MergeResult | None = None  # shared by the members of a batch that failed; see `batches`
    failed_batches: int = 0

    @property
    def is_onto_run_branch(self) -> bool:
        owners = (agent for agent in self.author.lineage if agent.delivery or agent.attempt)
        return any(agent.branch and self.target == branch_of(agent.branch.name) for agent in owners)

    @property
    def is_wanted(self) -> bool:
        return bool(self.waiters) or self.by_user or (self.delivers and self.author.is_done)


@dataclass(eq=False)
class GoalCheck:
    """A requested check. Like a merge, it is not stored."""

    waiter: Agent
    key: str  # of the waiter's call; empty if the waiter is a lead whose own work is checked
    author: Agent
    command: str
    aborted: bool = False

    @property
    def is_wanted(self) -> bool:
        return self.waiter.ending is None if self.key else self.waiter.is_done


@dataclass
class MessageCounters:
    """Counts a team's messages since its last progress."""

    chains: Counter[str] = field(default_factory=Counter)  # by agent: the wake-ups that led to its last one
    due: Counter[str] = field(default_factory=Counter)  # the same, should its unread mail wake it
    exchanges: Counter[frozenset[str]] = field(default_factory=Counter)  # by pair: changes of sender
    last_senders: dict[frozenset[str], str] = field(default_factory=dict)


class Tree(Struct, kw_only=True, dict=True, eq=False):
    """The unit that limits and budgets apply to: a lead, its descendants and the missions they start."""

    id: str
    settings: Settings
    spend: Spend
    spawned: int = 0
    runs: int = 0
    grants: list[str] = []  # the rules that the user has allowed for it
    target: str | None = None  # the branch that was checked out when it started
    target_check: TargetCheck | None = None
    last_prompt_time: float = msgspec.field(default=0, name="prompted")  # of the user's last task or message
    worked: float = 0.0  # under a `timeout`: the seconds until `working_since`

    def __post_init__(self) -> None:
        self.agents: dict[str, Agent] = {}
        self.live: dict[str, Agent] = {}
        self.names: dict[str, list[Agent]] = {}  # the oldest first
        self.numbers: Counter[str] = Counter()  # for names made from a definition's
        self.permits: set[str] = set()
        # Agents that already have a process go first, because finishing them frees memory.
        self.returning_queue: OrderedDict[str, Agent] = OrderedDict()
        self.fresh_queue: OrderedDict[str, Agent] = OrderedDict()
        self.board = Board()
        self.claimants: defaultdict[str, Waiters] = defaultdict(dict)  # by the task that they wait for
        self.merges: dict[str, Merge] = {}  # by author
        self.overlaps: list[Overlap] = []  # as last scanned
        self.writers: set[str] = set()  # the agents that may have changed a file in a worktree
        self.counters = MessageCounters()
        self.due_calls: OrderedDict[str, Reservation] = OrderedDict()  # that its budgets have no room for
        self.reserved = Charge()
        self.running: set[str] = set()
        self.working_since: float | None = None
        self.deadline = math.inf  # its entry in `HallState.deadlines`

    def seconds_worked(self, now: float) -> float:
        return self.worked + (0 if self.working_since is None else max(now - self.working_since, 0))

    @property
    def first_lead(self) -> Agent:
        return next(iter(self.agents.values()))

    @property
    def commands(self) -> Commands:
        settings = self.settings
        return Commands(
            setup=settings.worktree_setup,
            setup_inputs=settings.worktree_setup_inputs,
            check=settings.merge_check,
            timeout=settings.limits.merge_timeout,
            sandbox=settings.sandbox,
            memory_mb=settings.limits.max_command_memory_mb,
        )

    def add(self, agent: Agent, role: "Role") -> None:
        """Parents come before their children."""
        agent.tree, agent.role = self, role
        self.agents[agent.id] = agent
        self.names.setdefault(agent.name, []).append(agent)
        if agent.parent_id is not None:
            agent.parent = self.agents[agent.parent_id]
            agent.parent.children.append(agent)
            if agent.state == "interrupted":
                agent.parent.interrupted_children[agent.id] = agent


Record = (
    Tree
    | Agent
    | RoleRecord
    | MailRecord
    | CallRecord
    | Task
    | SlotRecord
    | ServiceRecord
    | SpendRecord
    | ReportedRecord
)
