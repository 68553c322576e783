"""One run of an outside agent."""

import asyncio

from raider_worker.protocol.errors import RunError
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.profiles.choice import profile_named
from raider_worker.runners.acp.startup import started
from raider_worker.runners.acp.transcript import Transcript
from raider_worker.runners.raider.run import Run
from raider_worker.runners.raider.tool_calls import ToolCallRunner
from raider_worker.runners.raider.toolset import Toolset
from raider_worker.sessions.journal import Journal


class AcpRun(Run):
    async def _answer(self, journal: Journal, toolset: Toolset, calls: ToolCallRunner) -> str:
        program = self._job.settings.runners[self._job.role.runner]
        profile = profile_named(program.profile)
        context = Context(
            self._root,
            self._link,
            journal,
            program,
            profile,
            self._warn,
            self._before_command,
            toolset,
            calls,
            Transcript(calls, profile),
            asyncio.get_running_loop().create_future(),
        )
        inbox, fetched = self._build_inbox(journal, toolset, None), list[str]()
        async with started(context, self._job.role.prompt) as session:
            while (mail := await self._link.fetch_mail(fetched, journal.history.answer)) is not None:
                fetched, seen = [item.id for item in mail], len(journal.history.messages)
                await inbox.read(mail)
                texts = [session.preface, *(message.content for message in journal.history.messages[seen:])]
                prompt = [{"type": "text", "text": text} for text in texts if text]
                await session.request("session/prompt", {"sessionId": session.id, "prompt": prompt})
                if context.failure.done():
                    raise RunError("runner", str(context.failure.result()))
                context.transcript.end_turn()
        return journal.history.answer or ""
