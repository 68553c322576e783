"""The requests that clients send to a Hall. Each docstring names the reply."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct, field

from hall.protocol.accounting import Spend
from hall.protocol.caller import Caller, McpServer
from raider_worker.protocol.approvals import Reply
from raider_worker.protocol.conversation import Image
from raider_worker.protocol.messages import Tagged
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.policy import Rule
from raider_worker.protocol.role import Role
from raider_worker.protocol.rows import Denial
from raider_worker.protocol.settings import Settings

ConversationCommand = Literal["cancel", "interrupt", "hold", "release", "compact", "finish", "leave"]

STOPPED_BY_USER = Outcome("cancelled", "user_cancel", "stopped by the user")


class JoiningWorker(Struct, frozen=True):
    """A standalone worker that joins the Hall as a lead."""

    pid: int
    started: float
    spend: Spend
    last_text: str = ""
    denied: list[Denial] = []
    edited: list[str] = []


Id = Annotated[str, Meta(pattern=r"\A[^/\x00]{1,240}\Z")]  # it may become a file's name


class Submit(Tagged, kw_only=True):
    """-> Accepted. A retry with the same `id` starts nothing new."""

    id: Id  # a new lead takes it as its own
    name: str
    task: str
    description: str = ""  # the task as it was typed, where a /command has replaced it
    role: Role
    settings: Settings
    caller: Caller
    session: Id | None = None  # to continue
    slot: bool = False
    attached: bool = False
    attended: bool = False  # this client can ask the user, while it is connected
    joining: JoiningWorker | None = None
    target: str | None = None  # the branch that is checked out
    is_conversation: bool = False  # the lead works in turns, until this client leaves
    images: tuple[Image, ...] = ()
    issue: int | None = None  # the number of the issue that its pull request closes

    def __post_init__(self) -> None:
        if self.role.engine not in self.settings.endpoints:
            raise ValueError("the role's engine has no endpoint")
        if self.is_conversation and (self.slot or self.joining or not self.attached):
            raise ValueError("a conversation is attached, in a worker of the Hall's, and in no slot")
        if (self.settings.deliver or self.settings.until) and (self.is_conversation or self.joining):
            raise ValueError("only a single task in a worker of the Hall's can be delivered or have a goal")
        if self.joining and not (self.attached and 0 <= self.joining.started < 2**40):
            raise ValueError("a joining worker must be attached, and say when it started")


class Accepted(Struct, frozen=True):
    agent: str
    after: int  # its events come after this one
    token: str = ""  # for a joining worker


class WatchEvents(Tagged):
    """-> EventBatch, as soon as there are events: of `lead` and its descendants, or of the whole Hall."""

    after: Annotated[int, Meta(ge=0, le=2**62)]
    lead: str | None = None
    agent: str | None = None  # also reply when this agent ends
    shown: str | None = None  # the agent whose text is on screen, and must not lag; else `agent` or `lead`


class EventBatch(Struct, frozen=True):
    events: list[Raw]
    after: int
    ended: bool = False  # the agent's run is over, and these are the last events


class Resume(Tagged):
    """-> Accepted. `text` is also delivered to a live agent."""

    id: Id
    agent: str
    caller: Caller
    text: str | None = None
    attended: bool = False
    role: Role | None = None  # if the text is a /name command
    limits: dict[str, int | float | None] = field(default_factory=dict)  # that replace the tree's
    allow: tuple[Rule, ...] = ()  # added to the tree's


class StartTurn(Tagged, kw_only=True):
    """-> Accepted, or None if it has to wait for a turn's or the run's end. A new turn gets this role."""

    id: Id
    agent: str
    role: Role
    settings: Settings
    caller: Caller
    task: str
    may_steer: bool = False  # a running turn may take the task, and keeps its role
    images: tuple[Image, ...] = ()


class CommandConversation(Tagged):
    """-> None. For the lead of a conversation."""

    agent: str
    command: ConversationCommand


class AnswerRequest(Tagged):
    """-> None. Answers the agent's open request, if it is still this one."""

    agent: str
    request: str
    reply: Reply


class StopRun(Tagged):
    """-> None, once the run has ended"""

    agent: str
    outcome: Outcome

    def __post_init__(self) -> None:
        if self.outcome.status == "completed":
            raise ValueError("only its own answer completes a run")


class CancelRuns(Tagged):
    """-> None, once all are being stopped, which happens in this order."""

    agents: list[str]


class RequestMerge(Tagged, kw_only=True):
    """-> Accepted. The event `merge.finished` has the result. Omitted fields default to the tree's."""

    agent: str
    caller: Caller
    check: str | None = None
    setup: str | None = None
    checked_out: str | None = None  # the target, for a tree that has none
    review_fix: bool = False


class RejectDelivery(Tagged):
    """-> Accepted. Discards the branches of a lead and its team, each with an event `worktree.exited`."""

    agent: str
    pull_request: Literal["merged", "closed"] | None = None  # how it has ended; an open one is refused


class MarkUndone(Tagged):
    """-> None. The user has reverted the merge that delivered this lead's work."""

    agent: str


class EndPullRequest(Tagged):
    """-> None. Stops the lead, and removes its branch unless that has unpushed work. It can be repeated."""

    agent: str
    state: Literal["merged", "closed"]
    head: str = ""  # the pull request's last commit


class ResetSlot(Tagged):
    """-> the session that the slot had, or None. Its next mission starts a new one."""

    name: str


class ForgetSessions(Tagged):
    """-> None. Removes the sessions from their agents and slots, unless a tree still needs one."""

    sessions: list[str]


class RemoveTrees(Tagged):
    """-> TreesRemoved. Leaves out those that are needed, or that were active after `before`."""

    trees: list[str]
    before: float


class TreesRemoved(Struct, frozen=True):
    trees: list[str]
    freed_bytes: int
    problems: list[str]


class KeepRecord(Tagged):
    """-> None, once it is stored. The fields are those of `ServiceRecord`."""

    owner: str
    id: Id
    data: str | None
    is_new: bool = False


class PromoteToDaemon(Tagged):
    """-> a warning for each tree that could not be resumed. Turns an on-demand Hall into a daemon."""

    caller: Caller


class GetStatus(Tagged):
    """-> Status"""


class ScheduleStatus(Struct, frozen=True):
    """A job of `cron:`."""

    id: str
    name: str
    cron: str
    timezone: str | None
    next: str | None  # ISO 8601, in its zone
    trusted: bool


class Status(Struct, frozen=True, kw_only=True):
    pid: int | None = None
    mode: str | None = None  # `daemon` or `on-demand`
    started: float | None = None
    raider_version: str | None = None
    running: int = 0
    queued: int = 0
    waiting: int = 0
    merging: int = 0
    problems: list[str] = []
    schedules: list[ScheduleStatus] = []


class GetRaiders(Tagged):
    """-> the raiders of the last good `.raider-hall.yml`, by name"""


class InspectMcpServers(Tagged):
    """-> an McpStatus for each server. Those that are not running are started."""

    servers: dict[str, McpServer]


StoreChange = ResetSlot | ForgetSessions | KeepRecord
ClientMessage = (
    Submit
    | WatchEvents
    | Resume
    | StartTurn
    | CommandConversation
    | AnswerRequest
    | StopRun
    | CancelRuns
    | RequestMerge
    | RejectDelivery
    | EndPullRequest
    | MarkUndone
    | StoreChange
    | RemoveTrees
    | PromoteToDaemon
    | GetStatus
    | GetRaiders
    | InspectMcpServers
)
