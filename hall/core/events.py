"""The events that go into the core, and the effects that come out. Clients see `protocol.stream` events."""

import math
from typing import Literal

from msgspec import Struct

from hall.core.flat_records import ServiceRecord, SlotRecord
from hall.core.records import Agent, GoalCheck, Merge, Record, Tree
from hall.protocol import git_jobs
from hall.protocol.accounting import Charge, HallLimits
from hall.protocol.overlaps import Overlap
from hall.protocol.publishing import FetchResult, PublishJob, PublishResult
from hall.protocol.requests import ConversationCommand, JoiningWorker
from raider_worker.protocol import stream
from raider_worker.protocol.approvals import Reply, Request
from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.messages import CallHallTool
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.policy import Rule
from raider_worker.protocol.role import Role
from raider_worker.protocol.rows import WaitsFor
from raider_worker.protocol.settings import Settings

INBOX = "inbox"  # the key of the reply to FetchMail
PEEK = "peek"  # to PeekMail
USER_REPLY = "consult"
TURN = "turn"


class RefusedError(RaiderError):
    """Raised by `handle` before it has changed anything."""


class OverBudgetError(RefusedError):
    """The tree's budget is spent."""


class Event(Struct):
    """An input of `HallCore.handle`."""


class AgentEvent(Event):
    agent: Agent


class TaskSubmitted(Event, kw_only=True):
    """A task for a new lead, or for the ended lead that `tree` holds under this id."""

    agent: str
    tree: Tree | None = None
    name: str
    role: Role
    settings: Settings
    task: Mail
    description: str = ""
    session: str | None
    slot: bool = False
    attached: bool = False
    attended: bool = False
    joining: JoiningWorker | None = None
    target: str | None = None
    is_conversation: bool = False
    issue: int | None = None


class ResumeRequested(AgentEvent):
    message: Mail | None = None
    attached: bool = False
    attended: bool = False
    role: Role | None = None  # if the message is a `/name` command
    settings: Settings | None = None  # its tree's, with other limits
    allow: tuple[Rule, ...] = ()  # added to its tree's


class ResumeFailed(AgentEvent):
    """An interrupted lead that could not be resumed."""

    why: str


class StopRequested(AgentEvent):
    outcome: Outcome


class OutcomeReported(AgentEvent):
    """A worker reports how its run ended."""

    outcome: Outcome


class TreeRecovered(Event):
    """A tree that was live when the last Hall died."""

    tree: Tree


class ShutdownStarted(Event):
    outcome: Outcome


class MemoryChanged(Event):
    short: bool
    spare_mb: float = math.inf  # for outside programs


class LimitsChanged(Event):
    limits: HallLimits


class NodeAssigned(AgentEvent):
    node: str | None  # None once the agent is known to have left its node


class WorkerLaunched(AgentEvent):
    pid: int


class WorkerParked(AgentEvent):
    """Its process has left while it waits. For every rule it still has one, until `WorkerExited`."""


class WorkerExited(AgentEvent):
    outcome: Outcome  # unless its end was decided before
    launcher_died: bool = False  # so the exit is not the worker's own failure


class MailRequested(AgentEvent):
    acknowledged: list[str]
    answer: str | None


class MailPeeked(AgentEvent):
    acknowledged: list[str]


class TextReported(AgentEvent):
    text: str


class MailPosted(AgentEvent):
    mail: Mail


class HallToolCalled(AgentEvent):
    request: CallHallTool
    new_id: str
    new_session: str | None


class UserAsked(AgentEvent):
    request: Request


class UserAnswered(AgentEvent):
    request_id: str
    reply: Reply


class TerminalClosed(AgentEvent):
    """Nobody can answer this lead's requests any more."""


class ModelCallHeld(AgentEvent):
    key: str
    cause: WaitsFor


class ModelCallReleased(AgentEvent):
    """Its reply comes once the agent may run again."""

    key: str


class ReservationRequested(AgentEvent):
    """Its reply is None once the call may start, or names the cap that is used up."""

    key: str
    model: str
    usual: Charge
    most: Charge


class ModelCallEnded(AgentEvent):
    """Nothing is held or reserved under this key any more."""

    key: str


class UsageRecorded(AgentEvent):
    model: str
    usage: Usage
    cost: float | None
    last_text: str
    purpose: str = "chat"


class EventReported(AgentEvent):
    event: stream.StreamEvent


class TurnEnded(AgentEvent):
    outcome: Outcome | None


class ConversationCommanded(AgentEvent):
    command: ConversationCommand


class TurnRequested(AgentEvent):
    """Carries both role and task, or a turn started by a notification could get the role's rights."""

    role: Role
    settings: Settings
    task: Mail


class TurnSteered(AgentEvent):
    """A user message for the current turn."""

    mail: Mail


class TimerFired(Event):
    """Sent periodically while the core `needs_timer`."""


class WorktreeOpened(AgentEvent):
    result: git_jobs.OpenResult


class WorktreeClosed(AgentEvent):
    result: git_jobs.CloseResult


class OverlapsFound(Event):
    tree: Tree
    overlaps: list[Overlap]
    writers: set[str]


class MergeAttempted(Event):
    merge: Merge
    result: git_jobs.MergeResult


class TargetChecked(Event):
    job: git_jobs.TargetCheckJob
    result: git_jobs.TargetCheckResult | None  # None if the check was stopped


class GoalChecked(Event):
    check: GoalCheck
    result: git_jobs.GoalResult


class MergeRequested(Event):
    """The user requests a merge."""

    merge: Merge


class DeliveryRejected(AgentEvent):
    pull_request: Literal["merged", "closed"] | None = None


class DeliveryUndone(AgentEvent):
    pass


class BranchPublished(AgentEvent):
    result: PublishResult | None
    error: str = ""  # if there is no result


class BranchFetched(AgentEvent):
    result: FetchResult


class PullRequestEnded(AgentEvent):
    state: Literal["merged", "closed"]
    head: str = ""


class RecordChanged(Event):
    """For the records that belong to no tree, which the core does not hold in memory."""

    record: SlotRecord | ServiceRecord


class SessionsRemoved(Event):
    agents: list[Agent]  # that had those sessions; all have ended
    slots: list[str]


class SaveRecord(Struct):
    record: Record


class PublishEvent(Struct):
    agent: Agent
    event: stream.StreamEvent


class LaunchWorker(Struct):
    agent: Agent


class StopWorker(Struct):
    """Stops the agent's worker or, with `turn`, only that turn."""

    agent: Agent
    outcome: Outcome
    turn: int | None = None


class ReplyToWorker(Struct):
    """The reply to the worker's open request under `key`, if it still has one."""

    agent: Agent
    key: str
    body: object


class CloseWorktree(Struct):
    agent: Agent
    job: git_jobs.CloseJob


class StartMerge(Struct):
    merge: Merge
    job: git_jobs.MergeJob | git_jobs.CheckJob


class AbortMerge(Struct):
    """Aborts the current merge, which still ends with `MergeAttempted`."""

    merge: Merge


class CheckTarget(Struct):
    lead: Agent
    job: git_jobs.TargetCheckJob


class StopTargetCheck(Struct):
    """The check still ends with `TargetChecked`."""

    after: float  # seconds


class CheckGoal(Struct):
    check: GoalCheck
    job: git_jobs.GoalJob


class AbortGoalCheck(Struct):
    """The check still ends with `GoalChecked`."""


class PublishBranch(Struct):
    lead: Agent
    job: PublishJob


class AbortPublishing(Struct):
    """The job still ends with `BranchPublished`."""

    lead: Agent


class UnloadTree(Struct):
    tree: Tree


RepositoryAction = (
    CloseWorktree | StartMerge | AbortMerge | CheckTarget | StopTargetCheck | PublishBranch | AbortPublishing
) | (CheckGoal | AbortGoalCheck)
# Actions are carried out once the other effects are committed.
Action = LaunchWorker | StopWorker | ReplyToWorker | RepositoryAction
Effect = SaveRecord | PublishEvent | UnloadTree | Action
