"""The rows inside `stream` events and commands' JSON. Rows are stored, so a new field needs a default."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field

from raider_worker.protocol.conversation import Usage

DeliveryMode = Literal["merge", "hold", "pr"]
DeliveryState = Literal[
    "working", "merged", "held", "rejected", "opened", "closed", "empty", "failed", "undone"
]


class TotalUsage(Usage, frozen=True):
    calls: int = 0
    models: list[str] = field(default_factory=list)


class Metrics(Struct):
    cost_usd: float | None
    runs: int = field(name="raids")
    iterations: int
    tool_calls: int
    time_ms: int
    usage: TotalUsage
    known_cost_usd: float | UnsetType = UNSET
    reported_cost_usd: float | UnsetType = UNSET


class ContextUse(Struct, frozen=True):
    tokens: int
    size: int


class Commit(Struct, frozen=True):
    id: str
    subject: str


class FailedMerge(Struct):
    status: str
    reason: str
    sent_back: bool


class WorktreeRow(Struct):
    branch: str
    path: str
    state: str
    commits: int
    files: list[str]
    keep_reason: str | None = field(name="doubt")
    merged_commits: list[Commit] = field(name="landed")
    merge: FailedMerge | None = None
    unfinished: str | None = None
    unreviewed: str | None = None
    saved: str | None = None
    saved_files: list[str] = []


class DeliveryRow(Struct, kw_only=True):
    mode: DeliveryMode
    state: DeliveryState
    branch: str
    base: str  # the branch that the work is meant for
    commits: int = 0
    files: int = 0
    insertions: int = 0
    deletions: int = 0
    check: Literal["passed", "failed"] | None = None  # None: no check has run
    url: str | None = None
    draft: bool = False
    error: str | None = None
    protected: list[str] = []  # the protected files that the branch changes, at most 50


class GoalRow(Struct, frozen=True):
    command: str
    passed: bool = False  # on the work as it is now
    attempts: int = 0  # the checks that have ended since the user's last task or message


AttemptResult = Literal["passed", "failed", "unchanged", "unchecked", "unfinished"]
ChosenBy = Literal["check", "judge", "rule", "user"]


class AttemptRow(Struct, kw_only=True):
    id: str
    name: str
    runner: str = "raider"
    engine: str
    model: str
    result: AttemptResult
    reason: str | None  # why its run has not completed
    files: int
    insertions: int
    deletions: int
    cost_usd: float | None  # with its subagents
    known_cost_usd: float | UnsetType = UNSET
    reported_cost_usd: float | UnsetType = UNSET
    kept: bool  # it has a branch of its own, which `hall merge` can land in place of the winner's


class BestOfRow(Struct):
    winner: str | None
    chosen_by: ChosenBy | None
    reason: str | None  # the judge's, or why there was no verdict
    attempts: list[AttemptRow]


class RequestRow(Struct):
    request: str
    call: str
    tool: str
    subject: str
    detail: str
    options: tuple[str, ...] | UnsetType = UNSET  # only for a question; the rest are only for a permission
    tool_source: str | UnsetType = UNSET
    mode: str | UnsetType = UNSET
    reason: str | UnsetType = UNSET
    rule: str | UnsetType | None = UNSET
    source: str | UnsetType | None = UNSET
    suggested_rule: str | UnsetType | None = UNSET
    suggested_rules: tuple[str, ...] | UnsetType = UNSET


class WaitsFor(Struct, frozen=True, omit_defaults=True):
    """Why an agent's model call is held."""

    reason: str
    message: str
    since: float
    alert: str = ""  # why an outage is worth a notification: `quota` or `lasting`


class AgentRow(Struct, kw_only=True):
    id: str
    name: str
    agent: str
    parent: str | None
    state: str
    reason: str | None
    error: str | None
    pid: int | None
    node: str | None
    session: str | None
    engine: str
    model: str
    description: str
    background: bool
    tokens: int
    cost_usd: float | None
    known_cost_usd: float | UnsetType = UNSET
    reported_cost_usd: float | UnsetType = UNSET
    tool: str | None
    request: RequestRow | None
    worktree: WorktreeRow | None
    delivery: DeliveryRow | None = None  # of a lead
    goal: GoalRow | None = None  # of a lead
    runner: str = "raider"
    group: str = ""  # the labels that its workflow has put it under, joined by " / "
    denied_calls: int = 0
    waits_for: WaitsFor | None = None
    fallback: str | None = None  # the `engine/model` that answers in place of its own
    last_activity: float
    elapsed: float


class TaskRow(Struct):
    id: str
    subject: str
    status: str
    owner: str | None
    owner_name: str | None
    blocked_by: list[str]
    waits_for: list[str]
    merge: FailedMerge | None = None


class Denial(Struct, frozen=True, kw_only=True):
    call: str
    tool: str
    subject: str
    reason: str
    by: str
    rule: str | None  # that decided it
    suggested_rule: str | None  # that would allow it
    time: float


class DeniedCall(Denial, frozen=True):
    agent_id: str
    name: str


class Concern(Struct):
    kind: str
    agent_id: str
    name: str
    message: str


class TargetCheck(Struct, kw_only=True):
    """The result of the merge check on the target itself."""

    status: Literal["passed", "failed", "not_run"]
    command: str
    target: str
    commit: str = ""
    detail: str = ""
    fixed: bool = False  # a merge has passed the same check since

    @property
    def is_failing(self) -> bool:
        return self.status != "passed" and not self.fixed
