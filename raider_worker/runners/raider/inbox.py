"""Adds mail to the conversation, exactly once."""

from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from itertools import groupby
from typing import ClassVar

from msgspec.structs import replace

from raider_worker.plugins.pipeline import Pipeline
from raider_worker.prompt.skill_text import fill_markers
from raider_worker.prompt.slash_commands import fill_session
from raider_worker.protocol.conversation import Message, User
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.mail import Mail, notification
from raider_worker.protocol.role import Role
from raider_worker.protocol.tool_calls import Call, ToolError
from raider_worker.runners.raider.environment_notes import EnvironmentNotes
from raider_worker.sessions.journal import Journal
from raider_worker.sessions.records import Kind, MessageRecord
from raider_worker.tools.skill_commands import SkillCommands

_TASK_CALL = Call("c0", "task")  # a `/name` task's commands run before the model's first call
_PROMPT_ERRORS = ("hook_blocked", "run_setup", "mcp_prompt")  # these concern one prompt only


@dataclass
class Inbox:
    PARKED: ClassVar[tuple[str, ...]] = ("refused", "_is_first")

    journal: Journal
    role: Role
    plugins: Pipeline
    session: str | None
    commands: SkillCommands
    _: KW_ONLY
    lead: bool
    environment_notes: EnvironmentNotes | None = None
    note: str = ""  # added to the run's input, unless the conversation already has it
    starts_session: bool = True  # false after a chat's first turn: no start hooks, no lost shells
    warn: Callable[[str], None] = lambda _: None
    expand_mcp: Callable[[str], Awaitable[str]] | None = None  # fetches MCP prompts and resources
    on_prompt: Callable[[str], None] = lambda _: None  # gets each of the user's prompts that is accepted

    def __post_init__(self) -> None:
        self.refused: list[str] = []  # ids of mail that must never be journaled
        self._is_first = True

    @property
    def reviews_answers(self) -> bool:
        return self.plugins.has("plugin_before_stop")

    async def read(self, mail: list[Mail]) -> None:
        """Journals the mail and syncs it to disk, before the next fetch acknowledges it."""
        history = self.journal.history
        is_first, self._is_first = self._is_first, False
        starts_session = is_first and self.starts_session
        preamble = await self.plugins.session_start(resumed=bool(history.messages)) if starts_session else ""
        if is_first and self.note and not any(self.note in m.content for m in history.messages):
            preamble = f"{self.note}\n\n{preamble}".rstrip()
        new = await self._accept([item for item in mail if item.id not in history.mail], is_first)
        records = self._to_records(new)
        if is_first:
            records = await self._with_plugins(records, new)
        if starts_session:
            self._report_lost_shells(has_mail=bool(records))
        if preamble and records:  # within the task it survives compaction
            records[-1] = replace(records[-1], content=f"{records[-1].content}\n\n{preamble}")
        elif preamble and history.messages and history.answer is None:
            records = [MessageRecord(role="user", content=preamble)]
        for record in records:
            self.journal.write(record)
        if new:
            self.journal.sync()
        if self.environment_notes:
            await self.environment_notes.update(has_new_task=any(item.kind != "notification" for item in new))

    async def after_calls(self, step: list[Message]) -> None:
        if added := await self.plugins.after_tool_calls(step):
            self.journal.write(MessageRecord(role="user", content=added))

    async def review(self, answer: str) -> None:
        if objection := await self.plugins.before_stop(answer):
            self.journal.write(MessageRecord(role="user", content=objection))

    async def _accept(self, mail: list[Mail], is_first: bool) -> list[Mail]:
        """A blocked prompt or failed command is dropped, and fails the run only if nothing else is to do."""
        history, accepted = self.journal.history, []
        is_idle = is_first and len(mail) == 1 and (not history.messages or history.answer is not None)
        for item in mail:
            try:
                accepted.append(await self._expand_prompt(item) if item.kind in ("task", "user") else item)
            except RunError as error:
                self.refused.append(item.id)
                if item.kind == "task" or is_idle or error.reason not in _PROMPT_ERRORS:
                    raise
                if error.reason != "hook_blocked":  # the hook has reported that
                    self.warn(f"your message was dropped: {error}")
        return accepted

    async def _expand_prompt(self, prompt: Mail) -> Mail:
        """Runs plugins before the prompt's commands, so that a blocked prompt runs none."""
        text = fill_session(prompt.text, self.session)
        known = (prompt.overrides or self.role).commands
        used = [(marker, command) for marker, command in known if marker in text]
        commands = [(marker, fill_session(command, self.session)) for marker, command in used]
        shown = fill_markers(text, {marker: f"!`{command}`" for marker, command in commands})
        added = await self.plugins.user_prompt(shown) if self.lead else ""
        for rule in prompt.overrides.allow if prompt.overrides else ():
            self.commands.gate.allow([rule.text], rule.source)
        try:
            text = fill_markers(text, await self.commands.run(commands, _TASK_CALL))
        except ToolError as error:
            raise RunError("run_setup", str(error)) from None
        if self.lead or prompt.kind == "user":  # a subagent's task is a model's text
            text = await self.expand_mcp(text) if self.expand_mcp else text
            self.on_prompt(shown)
        return replace(prompt, text=f"{text}\n\n{added}" if added else text)

    def _to_records(self, mail: list[Mail]) -> list[MessageRecord]:
        briefing = self.role.briefing
        messages = self.journal.history.messages
        if mail and any(isinstance(m, User) and m.content.startswith(briefing) for m in messages):
            briefing = ""
        records = []
        for together, group in groupby(mail, key=lambda item: item.kind == "notification"):
            for items in [list(group)] if together else [[item] for item in group]:
                text = "\n\n".join(item.text for item in items)
                if not together:
                    text, briefing = briefing + text, ""
                ids, kind = tuple(item.id for item in items), items[0].kind
                record = MessageRecord(role="user", content=text, mail=ids, kind=kind, notification=together)
                records.append(replace(record, images=items[0].images))
        return records

    async def _with_plugins(self, records: list[MessageRecord], mail: list[Mail]) -> list[MessageRecord]:
        given = [User(record.content) for record in records]
        changed = await self.plugins.before_raid(list(given))
        if changed == given:
            return records
        # One record, so that a crash cannot keep the mail's ids and lose part of its text.
        text = "\n\n".join(message.content for message in changed)
        kind: Kind = "task" if any(item.kind == "task" for item in mail) else "user"
        ids = tuple(item.id for item in mail)
        images = tuple(image for item in mail for image in item.images)
        return [MessageRecord(role="user", content=text, mail=ids, kind=kind, images=images)] if text else []

    def _report_lost_shells(self, *, has_mail: bool) -> None:
        """An interrupted agent must not keep waiting for shells that died with its previous worker."""
        history = self.journal.history
        if history.lost_shells and (has_mail or history.answer is None):
            summary = "This background shell was killed when the agent's run was cut off"
            shells = history.lost_shells.items()
            text = "\n\n".join(notification(shell, call, "killed", summary, "", "") for shell, call in shells)
            record = MessageRecord(role="user", content=text, kind="notification", notification=True)
            self.journal.write(record)
