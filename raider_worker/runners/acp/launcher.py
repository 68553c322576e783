"""Keeps an outside program running between the turns of a chat, and starts it again when that is needed."""

from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup, TaskStatus

from raider_worker.protocol.role import Role
from raider_worker.protocol.settings import Settings
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.prompt import added_prompt
from raider_worker.runners.acp.session import Session
from raider_worker.runners.acp.startup import started


@dataclass
class _Kept:
    made_for: tuple[Role, Settings]
    session: Session | None = None
    released: anyio.Event = field(default_factory=anyio.Event)
    ended: anyio.Event = field(default_factory=anyio.Event)


class Launcher:
    def __init__(self, context: Context, tasks: TaskGroup) -> None:
        self.context = context
        self._tasks = tasks
        self._kept: _Kept | None = None

    async def session(self) -> Session:
        """A launch depends on the role and the settings, so a change to them needs a new process."""
        wanted = self.context.job.role, self.context.job.settings
        if kept := self._kept:
            is_usable = kept.made_for == wanted and not kept.released.is_set()
            if is_usable and kept.session and not kept.session.program.has_ended:
                return kept.session
            kept.released.set()
            await kept.ended.wait()
        self._kept = kept = _Kept(wanted)
        await self._tasks.start(self._keep, kept)
        assert kept.session is not None
        return kept.session

    def release(self) -> None:
        """Ends the program."""
        if self._kept:
            self._kept.released.set()

    async def _keep(self, kept: _Kept, *, task_status: TaskStatus[None]) -> None:
        try:
            async with started(self.context, added_prompt(self.context)) as kept.session:
                kept.session.has_left_mode = False
                task_status.started()
                await kept.released.wait()
        except Exception as error:
            if kept.session is None:
                raise
            self.context.fail(error)
        finally:
            kept.released.set()
            kept.ended.set()
