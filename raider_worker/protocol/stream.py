"""The events that a run publishes to its clients. docs/reference/output.md says what their fields mean.

An emitter builds a struct, and `stamp` turns it into the JSON object that is stored and sent. That object
reaches scripts unchanged, and a renderer calls `parse` on it. Stored events outlive a release, so a new
field needs a default. The events that go into the Hall's core are another thing: see `hall.core.events`.
"""

from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from raider_worker.protocol import rows

JsonObject = dict[str, Any]


class StreamEvent(Struct, kw_only=True, tag_field="type"):
    """Emitters leave the envelope's fields to `stamp`."""

    seq: int = 0
    time: float = 0
    agent_id: str = ""  # null in JSON for a run that never started


class OtherEvent(StreamEvent):
    """A plugin's own event, or one that this version does not know."""

    name: str
    fields: JsonObject


class Ending(StreamEvent, kw_only=True, omit_defaults=True):
    """Starts with the fields of an `Outcome`, which are absent from the JSON instead of null."""

    status: str
    reason: str | None = None
    error: str | None = None
    signal: str | None = None
    response: str | None = None
    limit: str | None = None
    structured_output: Any = UNSET


class RunStarted(StreamEvent, tag="run.started"):
    agent: str | None
    name: str | None
    engine: str
    model: str
    session: str | None
    run: str
    cwd: str
    permission_mode: str
    tools: list[str]
    raider_version: str
    runner: str = "raider"
    logs_in: bool | UnsetType = UNSET


class RunState(StreamEvent, tag="run.state"):
    state: str


class RunFinished(Ending, kw_only=True, tag="run.finished"):
    """The run's document."""

    partial: str | None = None
    elapsed: float
    session: dict[str, str] | None
    metrics: rows.Metrics
    agents: list[rows.AgentRow]
    tasks: list[rows.TaskRow] | UnsetType = UNSET
    denied: list[rows.DeniedCall]
    delivery: rows.DeliveryRow | UnsetType | None = UNSET
    goal: rows.GoalRow | UnsetType | None = UNSET
    best_of: rows.BestOfRow | UnsetType = UNSET
    edited: list[str] | UnsetType = UNSET
    target_check: rows.TargetCheck | UnsetType | None = UNSET
    concerns: list[rows.Concern] | UnsetType = UNSET
    context: rows.ContextUse | UnsetType = UNSET


class Subagent(StreamEvent):
    call: str
    agent: str | None
    name: str | None
    session: str | None


class AgentStarted(Subagent, tag="agent.started"):
    parent: str
    engine: str
    model: str
    description: str
    background: bool
    resumed: bool
    runner: str = "raider"
    group: str = ""
    logs_in: bool | UnsetType = UNSET


class AgentFinished(Subagent, tag="agent.finished"):
    status: str
    reason: str | None
    error: str | None
    elapsed: float
    group: str = ""


class AgentState(StreamEvent, tag="agent.state"):
    state: str
    waits_for: rows.WaitsFor | UnsetType = UNSET


class AgentWarning(StreamEvent, tag="agent.warning"):
    message: str
    call: str | UnsetType = UNSET  # these two are set if it is about the start of a subagent
    agent: str | UnsetType = UNSET


class WorkflowPrinted(StreamEvent, tag="workflow.printed"):
    text: str  # one line


class Message(StreamEvent, tag="message"):
    role: str
    content: str | None


class TextDelta(StreamEvent, tag="text.delta"):
    text: str


class ModelUsage(StreamEvent, tag="model.usage"):
    purpose: str
    model: str
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float | None
    reported: bool | UnsetType = UNSET


class ModelWait(StreamEvent, tag="model.wait"):
    seconds: float
    reason: str
    attempt: int


class HistoryCompacted(StreamEvent, tag="history.compacted"):
    tokens: int
    summarised: int
    kept: int


class ModelSwitched(StreamEvent, tag="model.switched"):
    engine: str
    model: str
    fallback: bool  # False when the agent is back on its own model
    reason: str


class ToolCall(StreamEvent, tag="tool.call"):
    call: str
    name: str
    arguments: Any
    status: str = "dispatched"


class ToolResult(StreamEvent, tag="tool.result", omit_defaults=True):
    call: str
    name: str
    status: str
    ok: bool
    size: int
    content: str
    truncated: bool
    edited_lines: tuple[tuple[str, str], ...] = ()


class HookRan(StreamEvent, tag="hook.ran"):
    hook_event: str
    source: str
    command: str
    outcome: str
    exit: int | None
    duration_ms: int
    stdout: str
    stderr: str
    call: str | None


class HookMessage(StreamEvent, kw_only=True, tag="hook.message"):
    hook_event: str
    kind: str = "system"
    text: str


class UserRequest(StreamEvent):
    request: str
    call: str


class Permission(UserRequest):
    tool: str
    subject: str
    tool_source: str
    mode: str
    reason: str
    rule: str | None
    source: str | None
    suggested_rule: str | None
    suggested_rules: tuple[str, ...]


class PermissionAsked(Permission, tag="permission.asked"):
    detail: str
    name: str


class PermissionGranted(Permission, tag="permission.granted"):
    scope: str


class PermissionDenied(Permission, tag="permission.denied"):
    by: str


class QuestionAsked(UserRequest, tag="question.asked"):
    tool: str
    subject: str
    detail: str
    options: tuple[str, ...]
    name: str


class QuestionAnswered(UserRequest, tag="question.answered"):
    answer: str | None


class RequestWithdrawn(UserRequest, tag="request.withdrawn"):
    pass


class TurnStarted(StreamEvent, tag="turn.started"):
    turn: int
    cause: str


class TurnContext(StreamEvent, tag="turn.context"):
    tokens: int
    size: int


class TurnSent(StreamEvent, tag="turn.sent"):
    text: str


class TurnFinished(Ending, kw_only=True, tag="turn.finished"):
    turn: int
    metrics: rows.Metrics
    idle: bool


class MissionReply(StreamEvent, tag="telegram.reply"):
    text: str


class TaskUpdated(StreamEvent, tag="task.updated"):
    task: str
    subject: str
    status: str
    owner: str | None


class WorktreeEntered(StreamEvent, tag="worktree.entered"):
    path: str
    branch: str
    created: bool


class WorktreeExited(StreamEvent, tag="worktree.exited"):
    path: str | None
    branch: str
    removed: bool
    commits: int
    reason: str | None
    saved: str | None = None
    saved_files: list[str] = []


class WorktreeOverlap(StreamEvent, tag="worktree.overlap"):
    path: str
    lines: tuple[int, int] | None
    other: str
    other_name: str


class TargetCheckStarted(StreamEvent, tag="target_check.started"):
    target: str | None
    command: str


class TargetCheckFinished(StreamEvent, tag="target_check.finished"):
    target: str
    command: str
    status: str


class MergeEvent(StreamEvent):
    name: str
    branch: str
    target: str


class MergeStarted(MergeEvent, tag="merge.started"):
    check: str | None
    together_with: list[str] = []  # the names of the other authors in its batch


class MergeReturned(MergeEvent, tag="merge.returned"):
    status: str
    message: str


class MergeFinished(MergeEvent, tag="merge.finished"):
    status: str
    message: str
    head: str | None
    commits: list[rows.Commit]
    unfinished: str | None = None
    unreviewed: str | None = None


class DeliveryUpdated(StreamEvent, tag="delivery.updated"):
    step: str  # checking, sent_back, merging, publishing or done
    detail: str  # the check command, or why the work was sent back
    delivery: rows.DeliveryRow


class GoalStarted(StreamEvent, tag="goal.started"):
    command: str
    attempt: int
    max_attempts: int


class GoalFinished(StreamEvent, tag="goal.finished"):
    command: str
    attempt: int
    max_attempts: int
    status: str  # passed, sent_back, unmet, or stopped if it gave no verdict
    output: str


Asked = PermissionAsked | QuestionAsked

_ENVELOPE = StreamEvent.__struct_fields__
# By type. A base class has no type of its own, so its tag is its name.
_CLASSES = {
    each.__struct_config__.tag: each
    for each in [*globals().values()]
    if isinstance(each, type)
    and issubclass(each, StreamEvent)
    and each.__struct_config__.tag != each.__name__
}


def split(event: StreamEvent) -> tuple[str, JsonObject]:
    """Returns the event's type, and its fields without the envelope."""
    if isinstance(event, OtherEvent):
        return event.name, event.fields
    fields = msgspec.to_builtins(event)
    for key in _ENVELOPE:
        fields.pop(key, None)
    return fields.pop("type"), fields


def join(name: str, fields: JsonObject) -> StreamEvent:
    """The inverse of `split`. No field is added or lost, because a plugin may have chosen them."""
    event = parse({**fields, "type": name})
    # Rows would drop unknown fields.
    is_flat = not isinstance(event, OtherEvent | Ending | MergeFinished | DeliveryUpdated)
    return event if is_flat and split(event)[1].keys() == fields.keys() else OtherEvent(name, fields)


def stamp(event: StreamEvent, agent_id: str | None, time: float, seq: int = 0) -> JsonObject:
    name, fields = split(event)
    envelope = {"version": 1, "type": name, "seq": seq, "time": round(time, 3), "agent_id": agent_id}
    return {**envelope, **fields, **envelope}  # first in order, and no field can replace it


def parse(data: JsonObject) -> StreamEvent:
    if data.get("agent_id", "") is None:
        data = {**data, "agent_id": ""}
    try:
        return msgspec.convert(data, _CLASSES[data["type"]])
    except (KeyError, msgspec.ValidationError):
        return OtherEvent(data["type"], data, **{key: data[key] for key in _ENVELOPE if key in data})


def is_a(data: JsonObject, *classes: type[StreamEvent]) -> bool:
    """Tests an event's type without the cost of parsing it."""
    return _CLASSES.get(data["type"]) in classes


def document_of(finished: JsonObject) -> JsonObject:
    """Returns the run's document from its `run.finished` event."""
    return {key: value for key, value in finished.items() if key not in ("type", "seq", "time")}
