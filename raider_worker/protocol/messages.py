"""The messages between a worker and its Hall. Each request's docstring names its reply."""

from typing import Any, Literal

from msgspec import Struct

from raider_worker.protocol.approvals import Request
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.mcp import McpMethod
from raider_worker.protocol.model import ModelRequest
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.redaction import Environment, SecretFingerprint
from raider_worker.protocol.relay import HttpRequest
from raider_worker.protocol.role import Role
from raider_worker.protocol.settings import Settings
from raider_worker.protocol.worktree import Worktree

BEATS_PER_TIMEOUT = 5


class Tagged(Struct, tag=True):
    """A message that carries its class's name."""


class Assignment(Struct, frozen=True, kw_only=True):
    agent_id: str
    name: str
    parent: str | None
    depth: int
    session: str | None
    role: Role
    settings: Settings
    tree: str = ""
    parent_call: str | None = None
    worktree: Worktree | None = None  # its own, or that of an agent above it
    environment: Environment = []
    runner_env: dict[str, str] = {}  # the configured `env` of its outside program, for that program only
    fingerprints: tuple[SecretFingerprint, ...] = ()
    umask: int | None = None
    is_conversation: bool = False  # it is idle between turns
    attended: bool = False  # a person can approve calls and answer questions
    grants: tuple[str, ...] = ()  # the rules that a person has approved for the tree
    grace: float = 0  # between TERM and KILL for its commands
    heartbeat: float = 0  # the interval in seconds
    park_after: float | None = None  # seconds of waiting after which it may send `Park`
    parked_state: bytes = b""  # from the `Park` of its last process

    @property
    def answers_user(self) -> bool:
        """It is a lead, or an attempt that stands in for one."""
        return self.parent is None or self.role.attempt > 0


class Hello(Tagged):
    """-> Assignment"""


class Heartbeat(Tagged):
    """-> None, if sent as a request"""


class EmitEvent(Tagged):
    event: str
    fields: dict[str, Any]


class CallModel(Tagged):
    """-> Completion"""

    request: ModelRequest
    number: int = 0  # if not 0, the Hall may keep the request under it


class ContinueModelCall(Tagged):
    """-> Completion, or the failure `NOT_KEPT`. It has the system prompt and tools of the request `base`."""

    request: ModelRequest  # with only the new messages
    number: int
    base: int
    kept: int  # how many of that request's messages come first


NOT_KEPT = "not_kept"


class RelayRequest(Tagged):
    """-> the first ReplyPiece of an outside agent's model call"""

    key: str
    request: HttpRequest


class ReadRelayed(Tagged):
    """-> the next ReplyPiece"""

    key: str


class DropRelayed(Tagged):
    """The program no longer waits for the reply."""

    key: str


RelayMessage = RelayRequest | ReadRelayed | DropRelayed


class FetchMail(Tagged):
    """-> the unacknowledged mail, once the agent may work; or None, if its `answer` has ended the run."""

    acknowledged: list[str]
    answer: str | None


class PeekMail(Tagged):
    """-> the unacknowledged mail, at once. For an agent in the middle of a step: no wait of its ends."""

    acknowledged: list[str]


class ReportText(Tagged):
    """An outside agent's latest message, for the report of a run that does not complete."""

    text: str


class PostMail(Tagged):
    """Mail from an agent to itself: the end of a background shell."""

    mail: Mail


class ReportOutcome(Tagged):
    """-> None. The run has not completed, or a plugin has changed its answer."""

    outcome: Outcome


class AwaitTurn(Tagged):
    """-> the next Turn of a conversation, or None once that is over"""

    outcome: Outcome | None  # of the last turn


class Turn(Struct, frozen=True):
    number: int
    role: Role
    settings: Settings
    fingerprints: tuple[SecretFingerprint, ...] = ()
    compacts: bool = False  # and does nothing else


class ReportExit(Tagged):
    """-> None. Sent by a worker that the Hall did not start, since no launcher reports its exit."""


class Park(Tagged):
    """-> whether the worker must now exit. Another is started, with `state`, when one of its waits ends."""

    waits: int  # its open requests
    state: bytes


class ListRaiders(Tagged):
    """-> the raiders of `.raider-hall.yml`, by name"""


class ListChildren(Tagged):
    """-> a Child for each live subagent of this agent"""


class ListClaimedTasks(Tagged):
    """-> a line for each task that this agent has claimed and not finished"""


class UpdateWorktree(Tagged):
    """-> what the model should know, once the tree's target has been merged into the agent's worktree"""


class AskUser(Tagged):
    """-> Reply, once there is one and the agent may work"""

    request: Request


class ListMcpTools(Tagged):
    """-> McpToolList"""


class CallMcpServer(Tagged):
    """-> Result"""

    server: str
    method: McpMethod
    target: str  # the name of a tool or a prompt, or a resource's URI
    arguments: dict[str, Any]


class Child(Struct, frozen=True):
    id: str
    name: str
    description: str


class Spawn(Tagged):
    role: Role
    description: str
    prompt: str
    background: bool = False
    name: str | None = None
    group: str = ""  # a workflow's label for it


class ContinueAgent(Tagged):
    """Gives a workflow's subagent more to do, and waits for its answer."""

    to: str
    text: str
    schema: dict[str, Any] | None


class CancelStep(Tagged):
    key: str  # of the call that waits for a subagent or a merge


class ShowBranch(Tagged):
    author: str


class StartMission(Tagged):
    role: Role
    name: str
    slot: bool
    mission: str


class SendMessage(Tagged):
    to: str
    text: str


class StopAgent(Tagged):
    target: str


class ShowStatus(Tagged):
    pass


class CreateTask(Tagged):
    subject: str
    description: str
    blocked_by: list[str] = []


class ClaimTask(Tagged):
    id: str | None = None


class UpdateTask(Tagged):
    id: str
    status: Literal["pending", "in_progress", "completed", "deleted"] | None = None
    note: str = ""
    blocked_by: list[str] = []


class ShowTasks(Tagged):
    id: str | None = None


class MergeBranch(Tagged):
    author: str
    review_fix: bool = False


class CheckBranch(Tagged):
    """Runs the goal, or else the merge check, on a subagent's branch."""

    author: str


class ChooseAttempt(Tagged):
    attempt: str
    by: Literal["check", "judge", "rule"]
    reason: str = ""


class ShowWinner(Tagged):
    """The result is the winning attempt's id and its last answer, on the lines below; or empty."""


class PublishReply(Tagged):
    text: str  # for whoever started the mission
    confirmation: str  # the result of the call


class RefusedSpawn(Tagged):
    """A spawn that the worker refuses. It is still sent, in case the call was accepted before a crash."""

    why: str


BestOfTool = ChooseAttempt | ShowWinner
TeamTool = CreateTask | ClaimTask | UpdateTask | ShowTasks | MergeBranch | CheckBranch
HallTool = (
    Spawn | StartMission | SendMessage | StopAgent | ShowStatus | PublishReply | RefusedSpawn | TeamTool
) | (BestOfTool | ContinueAgent | CancelStep | ShowBranch)


class CallHallTool(Tagged):
    """-> Result. The same `key` again rejoins the call instead of repeating it."""

    key: str
    call_id: str
    tool: HallTool


class Stop(Tagged):
    """The only notice that the Hall sends to a worker."""

    outcome: Outcome
    turn: int | None = None  # only this turn of a conversation is to end


WorkerMessage = (
    Hello
    | Heartbeat
    | EmitEvent
    | CallModel
    | ContinueModelCall
    | RelayMessage
    | FetchMail
    | PeekMail
    | ReportText
    | PostMail
    | ReportOutcome
    | ListChildren
    | ReportExit
    | Park
    | ListRaiders
    | CallHallTool
) | (AskUser | ListMcpTools | CallMcpServer | ListClaimedTasks | UpdateWorktree | AwaitTurn)
