"""The journal's record types. Fields and types may be added; any other change needs a new `FORMAT`."""

from typing import Any, Literal

from msgspec import Struct

from raider_worker.protocol.conversation import Image, Message, NativeMessage, StopReason, ToolCall
from raider_worker.protocol.guards import Guard
from raider_worker.protocol.mail import MailKind
from raider_worker.protocol.outcome import EndStatus
from raider_worker.protocol.rows import Metrics

FORMAT = 1

CallStatus = Literal["succeeded", "failed", "cancelled", "unknown"]
Kind = MailKind | Literal["skill", "summary", "environment"]  # of a user message: compaction keeps some kinds


class Line(Struct, kw_only=True, omit_defaults=True, tag_field="type"):
    """The journal fills these in as it writes."""

    v: int = 0
    seq: int = 0
    time: float = 0
    run: str | None = None


class AgentHeader(Line, kw_only=True):
    """Identifies the session's agent. Every run repeats it, so losing one line loses nothing."""

    agent: str
    agent_id: str
    name: str
    parent: str | None = None
    depth: int = 0
    guards: tuple[Guard, ...] | None = None  # of a lead


class SessionCreated(AgentHeader, kw_only=True, tag="session.created"):
    id: str
    root: str
    raider: str  # the version that wrote it
    forked_from: str | None = None


class RunStarted(AgentHeader, kw_only=True, tag="run.started"):
    engine: str
    model: str
    tools: list[str]
    runner: str = "raider"


class MessageRecord(Line, kw_only=True, tag="message"):
    role: Literal["user", "assistant"]
    content: str
    mail: tuple[str, ...] = ()  # the ids of the mail that a user message delivers
    kind: Kind | None = None
    notification: bool = False
    images: tuple[Image, ...] = ()  # from the user
    calls: tuple[ToolCall, ...] = ()
    first_call: int = 0  # the number in the label of `calls[0]`
    stop: StopReason = "end"
    native: NativeMessage | None = None
    follows: int = 0  # with `native`: the checksum of the conversation that it answered
    tokens: int = 0  # the provider's count, including this message
    window: int = 0
    overlaps: bool = False  # calls of earlier messages may still be running, as an outside agent's do
    thinking: str = ""  # an outside agent's, before this message


class ProgramSession(Line, kw_only=True, tag="program.session"):
    """An outside program has opened its own session. An empty id gives that session up."""

    runner: str
    id: str
    prompt: str = ""  # a digest of the prompt, if that is sent as a message


class Handed(Line, kw_only=True, tag="messages.handed"):
    """An outside program's own session has the start of the conversation, so that is never sent again."""

    count: int  # of messages


class ResultsHanded(Line, kw_only=True, tag="results.handed"):
    """An outside program has these results of the Hall's tools, or will get them as a message."""

    ids: tuple[str, ...]  # of the calls


class ToolCalled(Line, kw_only=True, tag="tool.call"):
    call: str
    name: str
    arguments: Any


class ToolAsked(Line, kw_only=True, tag="tool.asked"):
    """A call waits for its approval. It does not run before a `ToolAnswered` is on the disk."""

    call: str


class ToolAnswered(Line, kw_only=True, tag="tool.answered"):
    call: str


class SeenVersion(Struct, frozen=True, omit_defaults=True):
    """The version of a file that an agent has read or written."""

    digest: str
    unread: tuple[tuple[int, int], ...] = ()  # the ranges of characters that it has not been shown


class ToolReturned(Line, kw_only=True, tag="tool.result"):
    call: str
    name: str
    status: CallStatus
    content: str
    messages: tuple[str, ...] = ()  # user messages that follow all of the step's results
    images: tuple[Image, ...] = ()
    files: dict[str, SeenVersion] = {}  # by path: those that this call read or wrote
    answer: str | None = None  # of structured_output: the accepted answer, as JSON text


class Compacted(Line, kw_only=True, tag="history.compacted"):
    """Holds the whole new conversation, so that it depends on no earlier line."""

    summary: str
    messages: list[Message]
    kinds: list[Kind | None]
    files: dict[str, SeenVersion] = {}  # in a fork: those that the original had read or written


class ImagesDropped(Line, kw_only=True, tag="images.dropped"):
    """The provider rejected a request with images, so the conversation continues without them."""

    reason: str


class ThinkingDropped(Line, kw_only=True, tag="thinking.dropped"):
    """The provider refused the thinking that was sent back, so the conversation continues without it."""

    reason: str


class Warned(Line, kw_only=True, tag="agent.warning"):
    """A warning about the start of a subagent."""

    message: str
    call: str
    agent: str


class StepStarted(Line, kw_only=True, tag="step.started"):
    """A workflow begins a step, or takes up one that has not finished."""

    call: str
    ask: str  # the digest of what it asks


class StepEnded(Line, kw_only=True, tag="step.ended"):
    call: str
    finished: bool  # otherwise a resume does it again
    result: dict[str, Any] | None  # None if it was cancelled


class WorkflowReturned(Line, kw_only=True, tag="workflow.returned"):
    mail: str  # the id of the task or message that it has handled
    answer: str  # as JSON
    failure: str | None = None


class RunFinished(Line, kw_only=True, tag="run.finished"):
    status: EndStatus
    reason: str | None = None
    error: str | None = None
    signal: str | None = None
    elapsed: float
    metrics: Metrics | None = None  # of this agent's own calls in this run


Record = (
    SessionCreated
    | RunStarted
    | MessageRecord
    | ProgramSession
    | Handed
    | ResultsHanded
    | ToolCalled
    | ToolAsked
    | ToolAnswered
    | ToolReturned
    | Compacted
    | ImagesDropped
    | ThinkingDropped
    | Warned
    | StepStarted
    | StepEnded
    | WorkflowReturned
    | RunFinished
)
