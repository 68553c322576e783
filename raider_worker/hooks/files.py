"""The files that hooks are given: a transcript in Claude Code's format, and one for shell variables."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from raider_worker.hooks.claude_format import input_of
from raider_worker.plugins.base import Host
from raider_worker.protocol.conversation import Assistant, Message, ToolResult
from raider_worker.protocol.tool_names import claude_name
from raider_worker.sessions.history import History
from raider_worker.sessions.store import SessionStore
from raider_worker.system.state_folders import private_opener


class HookFiles:
    """They are made on first use, beside the journals, and last as long as the worker."""

    PARKED: ClassVar[tuple[str, ...]] = ("_folder",)

    def __init__(self, host: Host, history: History) -> None:
        self._host = host
        self._history = history
        self._written: list[Message] = []

    @cached_property
    def _folder(self) -> Path:
        if self._host.session:
            return SessionStore(self._host.root).folder
        return Path(tempfile.mkdtemp(prefix="raider-hooks-"))

    @property
    def variables(self) -> Path:
        """The lead's hooks write it, and all agents of the tree read it."""
        return self._folder / f"{self._host.tree}.variables"

    @property
    def _transcript(self) -> Path:
        return self._folder / f"{self._host.agent_id}.transcript"

    def transcript(self) -> Path:
        """Brings the file up to date. Raises OSError."""
        messages, written, self._written = self._settled(), self._written, []
        if messages[: len(written)] != written or not self._transcript.exists():  # as after a compaction
            written = []
        with open(self._transcript, "ab" if written else "wb", opener=private_opener) as file:
            file.writelines(line for message in messages[len(written) :] for line in self._lines(message))
        self._written = messages
        return self._transcript

    def recent_lines(self, size: int) -> str:
        lines = (line for message in self._settled() for line in self._lines(message))
        return b"".join(lines)[-size:].decode(errors="ignore")

    def remove(self) -> None:
        if "_folder" not in vars(self):
            return
        if not self._host.session:
            shutil.rmtree(self._folder, ignore_errors=True)
        for file in (self._transcript, *([] if self._host.parent else [self.variables])):
            with suppress(OSError):
                os.unlink(file)

    def _settled(self) -> list[Message]:
        """Leaves out environment notes, and the results of a step that still has open calls."""
        history = self._history
        messages = [
            each for at, each in enumerate(history.messages) if history.kinds.get(at) != "environment"
        ]
        while history.open_calls and not isinstance(messages[-1], Assistant):
            messages.pop()
        return messages

    def _lines(self, message: Message) -> Iterator[bytes]:
        """As in Claude Code, each block of an assistant message has a line of its own."""
        host = self._host
        contents: list[Any] = [message.content]
        if isinstance(message, ToolResult):
            result = {"tool_use_id": message.id, "content": message.content, "is_error": message.is_error}
            contents = [[{"type": "tool_result", **result}]]
        elif isinstance(message, Assistant):
            contents = [[{"type": "text", "text": message.content}]] * bool(
                message.content or not message.calls
            )
            for call in message.calls:
                use = {"id": call.id, "name": claude_name(call.name), "input": input_of(call, host.directory)}
                contents.append([{"type": "tool_use", **use}])
        role = "assistant" if isinstance(message, Assistant) else "user"
        for content in contents:
            line = {
                "type": role,
                "sessionId": session_id(host),
                "message": {"role": role, "content": content},
            }
            yield msgspec.json.encode(line) + b"\n"


def session_id(host: Host) -> str:
    """Scripts name their state files by it, so a run without a session needs one too."""
    return host.session or host.agent_id
