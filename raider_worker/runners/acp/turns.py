"""An outside agent's loop: fetch mail, hand it to the program, and repeat until the Hall ends the run.

Mail is journaled before it is acknowledged. The program gets the journal's messages that it does not have
yet: in its running turn if it can be steered, and otherwise as its next prompt.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass

import anyio
from acp.exceptions import RequestError

from raider_worker.plugins.base import current_call
from raider_worker.protocol.conversation import Assistant, Message, ToolResult, User
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.tool_calls import Call
from raider_worker.runners.acp import permissions
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.launch import Json
from raider_worker.runners.acp.launcher import Launcher
from raider_worker.runners.acp.session import Session
from raider_worker.runners.acp.transcript import Finished
from raider_worker.runners.raider.inbox import Inbox
from raider_worker.runners.raider.loop import check_rejections, final_answer, next_mail, read_mail
from raider_worker.runners.raider.repetition import check_repeats
from raider_worker.sessions.records import MessageRecord

_POLL = 0.25  # seconds between two looks for mail, in a turn that can be steered
_INTERNAL_ERROR = -32603
_MAX_CUT_TURNS = 5  # in a row
_CONTINUE = "Your run was cut off. Check what you have done so far, and continue the task."
_NOT_THE_USER = "This notice is from the Hall, not from the user:"
_STOP_REASONS = {
    "max_tokens": ("max_tokens", "reached its model's output limit"),
    "max_turn_requests": ("max_iterations", "reached its own limit of steps without finishing"),
    "refusal": ("refusal", "declined to continue"),
    "cancelled": ("runner", "cancelled its turn by itself"),
}


@dataclass
class Turns:
    context: Context
    launcher: Launcher
    inbox: Inbox

    def __post_init__(self) -> None:
        self._transcript = self.context.transcript
        self._history = self.context.journal.history
        self._fetched: list[str] = []
        self._feedback: list[str] = []  # from hooks, which the model must get before the run ends
        self._is_steerable = False
        self._cut_turns = 0
        handed = self._history.handed
        self._was_cut_off = handed > 0 and not any(
            isinstance(one, Assistant) and one.stop == "end" for one in self._history.messages[handed - 1 :]
        )

    async def run(self) -> str:
        context = self.context
        await context.hall.recover()
        while True:
            async with context.hall.quiet():
                if self._is_due():
                    mail: list[Mail] | None = await context.link.fetch_mail(self._fetched, None)
                else:
                    mail = await next_mail(context.link, self.inbox, self._fetched)
            if mail is None:
                return final_answer(self.inbox)
            await self._read(mail)
            if self._is_due():
                check_rejections(self.inbox)
                self._transcript.check_steps()
                await self._take_turn()

    def _is_due(self) -> bool:
        return self._history.answer is None or bool(self._unsent())

    def _unsent(self) -> list[User]:
        start = max(self._history.handed, self._transcript.sent, self._transcript.steered)
        return [*self._history.inputs(start).values()]

    def _tell(self, texts: list[str]) -> None:
        if texts:
            self.context.journal.write(MessageRecord(role="user", content="\n\n".join(texts), overlaps=True))

    async def _read(self, mail: list[Mail]) -> None:
        self._fetched = [item.id for item in mail]
        await read_mail(self.context.link, self.inbox, mail)
        if any(item.overrides and item.overrides.model != self.context.job.role.model for item in mail):
            self.context.warn(f"{self.context.title} keeps its model, which cannot change during a run")

    async def _take_turn(self) -> None:
        if not self._history.messages:
            raise RunError("session", "it has no task: its journal is missing, or a plugin removed the input")
        session, transcript = await self.launcher.session(), self._transcript
        await session.keep_asking()
        self._tell(_from_hall([*transcript.notes]))
        kinds = {self._history.kinds.get(at) for at in self._history.inputs(self._history.handed)}
        if not self._unsent() or (self._was_cut_off and not kinds & {"task", "user"}):
            self._tell([_CONTINUE])
        self._was_cut_off = False
        transcript.notes.clear()
        prompt, transcript.sent = self._prompt(session, []), len(self._history.messages)
        self._is_steerable, transcript.has_refused = self.context.profile.can_steer(session), False
        try:
            reply = await self._attend(session, prompt)
            await self._after_calls()
            self._check_stop_reason(reply)
            await self.context.hall.end_turn()
        except BaseException as error:
            transcript.end_turn("pause")
            if isinstance(error, RequestError | ConnectionError):
                raise await session.program.explain(error) from None
            raise
        # Some programs end their turn at a refusal, where a model that knew the reason would go on.
        is_silent = transcript.has_refused and not (transcript.speech.text or self._history.answer)
        self._cut_turns = self._cut_turns + 1 if is_silent or reply["stopReason"] == "cancelled" else 0
        transcript.end_turn("pause" if 0 < self._cut_turns < _MAX_CUT_TURNS else "end")
        self._tell(self._feedback)
        self._feedback.clear()

    async def _attend(self, session: Session, prompt: list[Json]) -> Json:
        """Sends the prompt, and does the Hall's part between the steps until the turn ends."""
        changed, reply = self._transcript.changed, session.start_turn(prompt)
        reply.add_done_callback(lambda _: changed.set())
        try:
            while not reply.done():
                with anyio.move_on_after(_POLL if self._is_steerable else None):
                    await changed.wait()
                changed.clear()
                await self._after_calls()
                if not reply.done():
                    await self._between_steps(session)
            if self.context.failure.done():  # it says more than the program's reply does
                raise self.context.failure.result()
            return reply.result()
        finally:
            await self._wind_up(session, reply)

    async def _wind_up(self, session: Session, reply: asyncio.Future[Json]) -> None:
        session.end_turn()
        if not reply.done():
            with anyio.move_on_after(self.context.job.grace / 2, shield=True), suppress(ConnectionError):
                await session.cancel()
                await asyncio.wait([reply])
        transcript, has_replied = self._transcript, reply.done() and reply.exception() is None
        steered, transcript.steered = transcript.steered, 0
        if not has_replied:
            reply.cancel()
            self.launcher.release()
        elif reply.result().get("stopReason") != "cancelled":
            transcript.sent = max(transcript.sent, steered)
        elif steered or self.context.profile.drops_unfinished_turns:
            self.launcher.release()  # only loading its session shows which messages it has kept
        if has_replied:
            transcript.confirm_sent()
        transcript.speech.show_all()
        session.usage.publish(self.context, reply.result() if has_replied else {})

    def _check_stop_reason(self, reply: Json) -> None:
        if self._transcript.has_failed:
            raise RequestError(_INTERNAL_ERROR, self._transcript.speech.text or "it gave no reason")
        stop = str(reply.get("stopReason"))
        if stop == "end_turn" or (stop == "cancelled" and (self._transcript.has_refused or self._unsent())):
            return
        reason, what = _STOP_REASONS.get(stop, ("runner", f"ended its turn with the reason {stop!a:.60}"))
        raise RunError(reason, f"{self.context.title} {what}")

    async def _between_steps(self, session: Session) -> None:
        context = self.context
        await session.keep_asking()
        if not self._history.open_calls:
            known = len(self._history.messages)
            check_repeats(context.link, context.journal, context.job.settings.limits.max_repeats)
            if len(self._history.messages) > known and not self._is_steerable:
                await session.cancel()  # the warning becomes its next prompt
        if self._is_steerable and not self._history.structured.accepted:  # mail would undo the answer
            if mail := await context.link.peek_mail(self._fetched):
                await self._read(mail)
            else:
                self._fetched = []
            await self._steer(session)

    async def _steer(self, session: Session) -> None:
        transcript = self._transcript
        notes = [*transcript.notes]
        if not (self._unsent() or notes or self._feedback):
            return
        transcript.is_message_over = True
        added = _from_hall([*notes, *self._feedback])
        try:
            prompt = self._prompt(session, added)
            self._is_steerable = await self.context.profile.steer(session, prompt)
        except RequestError:
            self._is_steerable = False
        if self._is_steerable:
            self._tell(added)
            transcript.steered, self._feedback = len(self._history.messages), []
            for note in notes:
                with suppress(ValueError):
                    transcript.notes.remove(note)

    def _prompt(self, session: Session, notes: list[str]) -> list[Json]:
        unsent = self._unsent()
        text = "\n\n".join(filter(None, [session.preface, *(one.content for one in unsent), *notes]))
        session.preface = ""
        if text.lstrip().startswith(("/", "$", "!")):  # the program would run it as a command of its own
            text = f"Message:\n{text}"
        images = [image for one in unsent for image in one.images]
        if images and not session.offers("promptCapabilities", "image"):
            self.context.warn(f"{self.context.title} takes no images, so they are left out")
            images = []
        blocks = [{"type": "image", "mimeType": image.media_type, "data": image.data} for image in images]
        return [{"type": "text", "text": text}, *blocks]

    async def _after_calls(self) -> None:
        """Runs the hooks of the program's finished calls. It has not waited for them."""
        toolset, finished = self.context.toolset, self._transcript.finished
        step: list[Finished] = []
        while finished:
            step.append(one := finished.popleft())
            self.context.edits.ended(one.call.id)
            if not one.result.is_error:
                permissions.warn_if_unasked(self.context, one.call)
            await self._after_call(one)
        if step and not self._history.open_calls:
            messages: list[Message] = [Assistant("", tuple(one.ours for one in step))]
            messages += [ToolResult(one.ours.id, one.result.content, one.result.is_error) for one in step]
            if added := await toolset.plugins.after_tool_calls(messages):
                self._feedback.append(added)
        if toolset.hooks and toolset.hooks.stop_error:
            raise toolset.hooks.stop_error

    async def _after_call(self, one: Finished) -> None:
        name, plugins = one.ours.name, self.context.toolset.plugins
        token = current_call.set(Call(one.label, one.ours.id))
        try:
            changed = await plugins.after_tool_call(name, json.loads(one.ours.arguments), one.result)
        finally:
            current_call.reset(token)
        if not changed.content.startswith(one.result.content):
            self.context.warn(f"a plugin or hook cannot replace a result that {self.context.title} has read")
        elif added := changed.content.removeprefix(one.result.content).strip():
            self._feedback.append(f"About your {name} call:\n{added}")


def _from_hall(notes: list[str]) -> list[str]:
    """Programs present every message to their model as the user's."""
    return [_NOT_THE_USER, *notes] if notes else []
