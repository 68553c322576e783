"""A tool call's identity and its result."""

from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from raider_worker.protocol.conversation import Image
from raider_worker.protocol.mcp import McpStatus

# A replay finds subagents and shells in tool results by this text. Stored journals hold it, so keep it.
AGENT_ID = "agentId: "
IN_BACKGROUND = "in the background as "
SHELL_PREFIX = "bash_"
STILL_RUNNING = "<status>running</status>"  # how a result of bash_output starts


class ToolError(Exception):
    """A failure that the model is told about, as an error result."""


class OutOfBounds(ToolError):
    """A path outside the workspace or worktree. It is recorded as a denied call."""


@dataclass(frozen=True, slots=True)
class Result:
    content: str
    is_error: bool = False
    messages: tuple[str, ...] = ()  # follow all results of the step, and survive compaction
    images: tuple[Image, ...] = ()
    effort: str | None = None  # a loaded skill's, for the rest of the run
    edited_lines: tuple[tuple[str, str], ...] = ()  # for the user: whole lines before and after an edit
    is_out_of_bounds: bool = False
    answer: str | None = None  # from structured_output: the accepted answer, as JSON text
    details: dict[str, Any] | None = None  # for a workflow: the step's result as data


@dataclass(frozen=True, slots=True)
class Call:
    label: str  # c1, c2, …: counted over the session
    id: str  # the provider's, which local servers may repeat
    was_parked: bool = False  # the agent's last process began it, and left while it waited for the Hall

    @property
    def key(self) -> str:
        """Identifies the call across a crash and a replay."""
        return f"{self.label}:{self.id}"


class McpTool(Struct, frozen=True):
    name: str  # mcp__SERVER__TOOL, made valid and unique for providers
    server: str
    tool: str
    description: str
    schema: dict[str, Any]
    always_load: bool = False
    always_asks: bool = False  # its server wants a person to approve each call


class McpToolList(Struct, frozen=True):
    tools: list[McpTool] = []
    problems: list[str] = []
    servers: list[McpStatus] = []
