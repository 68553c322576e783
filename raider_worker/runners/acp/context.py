"""What the parts of an outside agent's run share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self

from raider_worker.protocol.messages import Assignment
from raider_worker.protocol.runners import RunnerProgram
from raider_worker.runners.acp.edits import ProgramEdits
from raider_worker.runners.acp.hall_calls import HallCalls
from raider_worker.runners.acp.profiles.base import Profile
from raider_worker.runners.acp.transcript import Transcript
from raider_worker.runners.raider.metered_link import MeteredLink
from raider_worker.runners.raider.tool_calls import ToolCallRunner
from raider_worker.runners.raider.toolset import Toolset
from raider_worker.sessions.journal import Journal
from raider_worker.transport.link import Link


@dataclass
class Context:
    """Lasts as long as the worker. Each turn of a chat replaces its fields, so keep no copy of one."""

    root: Path
    link: Link
    journal: Journal
    program: RunnerProgram
    profile: Profile
    warn: Callable[[str], None]
    before_command: Callable[[], None]  # to be called before a process is started
    toolset: Toolset  # with the gate, the plugins and hooks, the shell and the working directory
    calls: ToolCallRunner  # with the toolbox of all the tools that our own loop would have
    meter: MeteredLink  # counts model calls for the journal
    transcript: Transcript
    failure: asyncio.Future[Exception]
    hall: HallCalls = field(init=False)  # runs the calls to the tools that we serve
    edits: ProgramEdits = field(init=False)
    has_used_proxy = False
    commands_need_approval = False  # although it is in a sandbox

    def __post_init__(self) -> None:
        self.edits = ProgramEdits(self.root, self.job, self.warn)

    @property
    def job(self) -> Assignment:
        return self.toolset.job

    @property
    def title(self) -> str:
        """The program's name, for people."""
        return self.program.title or f"the runner '{self.job.role.runner}'"

    def replace_with(self, newer: Self) -> None:
        for one in fields(self):
            setattr(self, one.name, getattr(newer, one.name))

    def fail(self, error: Exception) -> None:
        """Ends the run from any task, as if `error` had been raised in it. The first error counts."""
        if not self.failure.done():
            self.failure.set_result(error)
