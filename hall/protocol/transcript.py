"""A request's messages, with what has been counted and encoded of them for the agent's earlier requests."""

from typing import NamedTuple

import msgspec

from raider_worker.protocol.conversation import Assistant, Message
from raider_worker.protocol.model import ToolSpec


class Encoded(NamedTuple):
    """The start of a conversation in a provider's format."""

    made_for: object  # everything else that the bytes depend on
    tools: list[ToolSpec]  # as that provider takes them
    checksum: int  # of the system prompt, the tools and these messages
    length: int = 0  # in messages
    parts: tuple[msgspec.Raw, ...] = ()  # each is entries of a JSON array, without its brackets


class Transcript(list[Message]):
    """It never changes, because an earlier call may still use it. Only `encoded` is replaced."""

    size = 0  # in the wire's JSON
    call_ids: frozenset[str] = frozenset()
    encoded: Encoded | None = None

    def continued(self, kept: int, new: list[Message]) -> "Transcript":
        """The first `kept` messages, followed by `new`."""
        following, dropped = Transcript(self), self[kept:]
        following[kept:] = new
        following.size = self.size - _size(dropped) + _size(new)
        following.call_ids = call_ids(following) if call_ids(dropped) else self.call_ids | call_ids(new)
        if self.encoded and self.encoded.length < kept:  # its end was chosen for the message that follows it
            following.encoded = self.encoded
        return following


def call_ids(messages: list[Message]) -> frozenset[str]:
    return frozenset(call.id for each in messages if isinstance(each, Assistant) for call in each.calls)


def _size(messages: list[Message]) -> int:
    return len(msgspec.json.encode(messages)) - 1 if messages else 0
