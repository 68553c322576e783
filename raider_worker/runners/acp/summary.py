"""Summarises a journal for a program that starts without its own session. This needs no model."""

from raider_worker.protocol.conversation import Assistant, Message, User
from raider_worker.protocol.markup import element
from raider_worker.sessions.history import History

_INTRODUCTION = (
    "You are continuing earlier work, and your own record of it is not available. This summary comes from "
    "the Hall's journal. You have already received the messages in it, and its tool calls have been made: "
    "check their effects before you repeat one."
)
_MESSAGE_BUDGET, _STEP_BUDGET = 100_000, 40_000  # characters; the newest are kept
_MAX_TEXT, _MAX_DETAIL = 4000, 600


def summarise(history: History) -> str:
    """Empty if nothing has happened yet. Messages that the program was never given are left out."""
    given = [m for at, m in enumerate(history.messages) if at < history.handed or not isinstance(m, User)]
    if not given:
        return ""
    left = {True: _MESSAGE_BUDGET, False: _STEP_BUDGET}
    lines: list[str] = []
    for at, message in reversed([*enumerate(given)]):
        is_received = isinstance(message, User)
        if left[is_received] > 0 or at == 0:  # the first has the task and the briefing
            lines.append(line := _describe(message, is_first=at == 0))
            left[is_received] -= len(line)
        elif lines[-1] != "[…]":
            lines.append("[…]")
    return f"{_INTRODUCTION}\n\n" + element("earlier-work", "\n".join(reversed(lines)))


def _describe(message: Message, *, is_first: bool) -> str:
    if isinstance(message, User):
        return f"You received: {message.content if is_first else _clip(message.content, _MESSAGE_BUDGET)}"
    if isinstance(message, Assistant):
        said = [f"You said: {_clip(message.content, _MAX_TEXT)}"] if message.content.strip() else []
        calls = [f"You called {call.name}: {_clip(call.arguments, _MAX_DETAIL)}" for call in message.calls]
        return "\n".join(said + calls)
    return f"{'It failed' if message.is_error else 'Its result'}: {_clip(message.content, _MAX_TEXT)}"


def _clip(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size // 2]} […] {text[-size // 2 :]}"
