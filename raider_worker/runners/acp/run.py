"""One run of an outside agent, and the turns of a chat with one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from anyio.abc import TaskGroup

from raider_worker.protocol.errors import RunError
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.hall_calls import HallCalls
from raider_worker.runners.acp.launcher import Launcher
from raider_worker.runners.acp.profiles.choice import profile_named
from raider_worker.runners.acp.transcript import Transcript
from raider_worker.runners.acp.turns import Turns
from raider_worker.runners.acp.unsupported import unsupported
from raider_worker.runners.raider.conversation_run import ConversationRun
from raider_worker.runners.raider.run import Run
from raider_worker.runners.raider.tool_calls import ToolCallRunner
from raider_worker.runners.raider.toolset import Toolset
from raider_worker.sessions.journal import Journal
from raider_worker.system.concurrency import background


class AcpRun(Run):
    _tasks: TaskGroup
    _launcher: Launcher | None = None

    @asynccontextmanager
    async def _processes(self) -> AsyncIterator[None]:
        """The program ends first, or it could write to its sandbox's folder while that is removed."""
        async with self._shell, background() as self._tasks:
            yield

    async def _answer(self, journal: Journal, toolset: Toolset, calls: ToolCallRunner) -> str:
        launcher = self._launcher_for(self._build_context(journal, toolset, calls))
        context, earlier_calls = launcher.context, journal.history.calls
        inbox = self._build_inbox(journal, toolset)

        async def raise_failure() -> None:
            raise await asyncio.shield(context.failure)

        try:
            async with background(raise_failure), context.hall:
                return await Turns(context, launcher, inbox).run()
        except Exception:
            launcher.release()
            if context.job.is_conversation:  # its next turn must not take them up
                calls.cancel()
            raise
        finally:
            context.meter.tool_calls = journal.history.calls - earlier_calls

    def _build_context(self, journal: Journal, toolset: Toolset, calls: ToolCallRunner) -> Context:
        program = self._job.settings.runners[self._job.role.runner]
        previous = self._launcher and self._launcher.context
        profile = (
            previous.profile if previous and previous.program == program else profile_named(program.profile)
        )
        transcript = Transcript(calls, profile, self._max_steps)

        async def settle() -> None:
            await self._link.fetch_mail([], None)  # waits for a permit; the mail stays in the inbox
            transcript.changed.set()

        context = Context(
            root=self._root,
            link=self._link,
            journal=journal,
            program=program,
            profile=profile,
            warn=self._warn,
            before_command=self._before_command,
            toolset=toolset,
            calls=calls,
            meter=self._model_link,
            transcript=transcript,
            failure=asyncio.get_running_loop().create_future(),
        )
        context.hall = HallCalls(calls, transcript.open_call, settle, profile.lacking_tools)
        return context

    def _launcher_for(self, context: Context) -> Launcher:
        if self._launcher is None:
            self._launcher = Launcher(context, self._tasks)
            if ignored := ", ".join(unsupported(context)):
                why = f"{context.title} makes its own model calls and runs its own commands"
                self._warn(f"{why}, so these have no effect: {ignored}")
        else:  # the running program's parts hold the first context
            self._launcher.context.replace_with(context)
        return self._launcher


class AcpConversation(AcpRun, ConversationRun):
    async def _answer(self, journal: Journal, toolset: Toolset, calls: ToolCallRunner) -> str:
        if self._turn and self._turn.compacts:
            raise RunError("refused", "an outside agent compacts its own conversation, when it needs to")
        return await super()._answer(journal, toolset, calls)
