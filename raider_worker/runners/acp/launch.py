"""What the Hall wants of an outside program, and how that program is started to get it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raider_worker.protocol.messages import Assignment
from raider_worker.protocol.runners import RunnerProgram

Json = dict[str, Any]

HALL_SERVER = "hall"  # the MCP server with the Hall's tools


@dataclass(frozen=True)
class LoopbackAccess:
    """An address on the worker's loopback server."""

    url: str
    token: str  # in place of the key


@dataclass(frozen=True, kw_only=True)
class Setup:
    job: Assignment
    program: RunnerProgram
    directory: Path  # the working directory
    scratch: Path  # a private folder for files that configure this launch; removed afterwards
    environment: dict[str, str]  # the worker's variables, with the runner's `env`
    prompt: str  # what the Hall adds to the program's system prompt
    model: str | None  # None leaves the choice to the program
    effort: str | None
    access: LoopbackAccess | None  # None if the program logs in by itself
    tools: LoopbackAccess  # the Hall's MCP server, for a program whose own settings must name it


@dataclass(kw_only=True)
class Launch:
    command: list[str]
    environment: dict[str, str]  # all of it
    directory: Path
    session: Json = field(default_factory=dict)  # more parameters to open a session with, such as `_meta`
    warnings: list[str] = field(default_factory=list)
    has_prompt: bool = False  # it carries `Setup.prompt`; otherwise that precedes the first message
    has_model: bool = False  # it carries `Setup.model`; otherwise the session's options are searched for it
    has_effort: bool = False  # likewise
