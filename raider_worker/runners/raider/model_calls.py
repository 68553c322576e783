"""Makes one model call: applies plugins, compacts when needed, and journals the response."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from msgspec.structs import replace

from raider_worker.plugins.base import Conversation
from raider_worker.plugins.pipeline import Pipeline
from raider_worker.protocol import stream
from raider_worker.protocol.conversation import Assistant, Message
from raider_worker.protocol.model import Completion, EngineError, ModelRequest
from raider_worker.protocol.role import Role
from raider_worker.protocol.settings import Limits
from raider_worker.runners.raider.compaction import Compactor
from raider_worker.runners.raider.metered_link import MeteredLink
from raider_worker.runners.raider.text_calls import read_text_calls
from raider_worker.sessions.history import History
from raider_worker.sessions.journal import Journal
from raider_worker.sessions.records import MessageRecord, ThinkingDropped
from raider_worker.tools.toolbox import Toolbox

Notes = dict[int, list[Message]]  # keyed by the number of assistant messages before them


@dataclass
class ModelCaller:
    PARKED: ClassVar[tuple[str, ...]] = ("_has_repaired",)

    link: MeteredLink
    journal: Journal
    plugins: Pipeline
    role: Role
    limits: Limits
    system_prompt: str
    toolbox: Toolbox

    def __post_init__(self) -> None:
        self.compactor = Compactor(self.link, self.journal, self.role, self.limits, self.plugins)
        self._built: tuple[Conversation, int] | None = None  # with the number of history messages in it
        self._has_repaired = False

    async def call(self, iteration: int) -> Completion:
        if self.compactor.is_due():
            await self.compact()
        completion = self._with_text_calls(await self._request_with_recovery(iteration))
        completion = await self.plugins.after_llm_response(completion, iteration)
        message, usage, history = completion.message, completion.usage, self.journal.history
        self.journal.write(
            MessageRecord(
                role="assistant",
                content=message.content,
                calls=message.calls,
                first_call=history.calls + 1 if message.calls else 0,
                stop=message.stop,
                native=message.native,
                follows=history.checksum() if message.native else 0,
                # Thinking that produced no output is not sent again.
                tokens=usage.tokens if message.content or message.calls else usage.input_tokens,
                window=completion.window,
            )
        )
        return completion

    def _with_text_calls(self, completion: Completion) -> Completion:
        earlier = self.journal.history.messages
        message, problem = read_text_calls(completion.message, self.toolbox.specs_for(earlier), earlier)
        if message is completion.message:
            return completion
        if message.calls and not self._has_repaired:
            self._has_repaired = True
            self.link.emit(stream.AgentWarning("the model wrote a tool call as text; it is run as a call"))
        return replace(completion, message=message, stop_details=problem)

    async def _request_with_recovery(self, iteration: int) -> Completion:
        """Terminates, because a second compaction in a row finds less to summarise, and a third nothing."""
        while True:
            try:
                return await self._request(iteration)
            except EngineError as error:
                has_dropped = error.fault == "images" and self.compactor.drop_images(error)
                if has_dropped or (error.fault == "thinking" and self._drop_thinking(error)):
                    self._built = None
                elif error.fault != "too_long" or not await self.compact(urgently=True):
                    raise

    def _drop_thinking(self, error: EngineError) -> bool:
        """Returns whether there was any. If kept, it would fail every later request."""
        if not any(isinstance(each, Assistant) and each.native for each in self.journal.history.messages):
            return False
        self.journal.write(ThinkingDropped(reason=str(error)))
        self.link.emit(stream.AgentWarning(f"continuing without the model's earlier thinking: {error}"))
        return True

    async def _request(self, iteration: int) -> Completion:
        messages, notes = _split_notes(self.journal.history)
        if self._built is None:
            built = await self.plugins.build_conversation(Conversation(self.system_prompt, list(messages)))
            self._built = built, len(messages)
        built, held = self._built
        conversation = Conversation(built.system, [*built.messages, *messages[held:]])
        conversation = await self.plugins.before_llm_call(conversation, iteration)
        request = ModelRequest(
            model=self.role.model,
            system=conversation.system,
            messages=_with_notes(conversation.messages, notes),
            tools=self.toolbox.specs_for(messages),
            effort=self.toolbox.effort,
            agent=self.role.agent,
        )
        return await self.link.complete(request)

    async def compact(self, *, urgently: bool = False, manual: bool = False) -> bool:
        if has_made_room := await self.compactor.compact(urgently=urgently, manual=manual):
            self._built = None
        return has_made_room


def _split_notes(history: History) -> tuple[list[Message], Notes]:
    """Hides environment notes from plugins, which treat the last message as the input."""
    messages: list[Message] = []
    notes: Notes = {}
    steps = 0
    for index, message in enumerate(history.messages):
        steps += isinstance(message, Assistant)
        if history.kinds.get(index) == "environment":
            notes.setdefault(steps, []).append(message)
        else:
            messages.append(message)
    return messages, notes


def _with_notes(messages: Sequence[Message], notes: Notes) -> list[Message]:
    """Puts each note just before the next assistant message, never between a call and its result."""
    merged: list[Message] = []
    steps = 0
    for message in messages:
        if isinstance(message, Assistant):
            merged += notes.get(steps, ())
            steps += 1
        merged.append(message)
    return merged + [note for before, due in notes.items() if before >= steps for note in due]
