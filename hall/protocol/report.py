"""The document of `hall report`. docs/guides/reports.md says what its fields mean."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from raider_worker.protocol.rows import BestOfRow, Commit, Concern, DeliveryRow, DeniedCall, GoalRow, WaitsFor

# The most urgent first.
NeedKind = Literal[
    "question", "approval", "failure", "interruption", "wrap-up", "wait", "target", "delivery", "branch",
    "notification",
]  # fmt: skip


class Need(Struct, frozen=True):
    kind: NeedKind
    ids: list[str]  # of the agents; several only if one command serves them all
    reason: str | None
    message: str
    command: str


class Changes(Struct):
    commits: list[Commit]
    branches: list[str]
    files: list[str]


class Mission(Struct, kw_only=True):
    id: str
    name: str
    task: str
    status: str
    reason: str | None
    error: str | None
    response: str | None
    waits_for: WaitsFor | None
    started: float
    last_activity: float
    cost_usd: float | None
    known_cost_usd: float | UnsetType = UNSET
    reported_cost_usd: float | UnsetType = UNSET
    earlier_cost_usd: float
    denied: list[DeniedCall]
    concerns: list[Concern]
    changes: Changes
    delivery: DeliveryRow | None = None
    best_of: BestOfRow | None = None
    goal: GoalRow | None = None


class Total(Struct, kw_only=True):
    cost_usd: float | None
    known_cost_usd: float
    unconfirmed_cost_usd: float
    tokens: int
    calls: int
    unpriced_calls: int
    reported_cost_usd: float | UnsetType = UNSET
    silent_agents: int | UnsetType = UNSET


class Report(Struct, kw_only=True):
    since: float
    needs_you: list[Need]
    missions: list[Mission]
    older_missions: int
    total: Total
