"""Passes on what an outside program reports of its context, tokens and cost."""

from raider_worker.protocol import stream
from raider_worker.protocol.messages import Assignment
from raider_worker.runners.acp.launch import Json
from raider_worker.transport.link import Link

_LARGEST = 10**12


class ReportedUsage:
    """Lasts as long as the program's process, whose cost is a running total."""

    def __init__(self) -> None:
        self._context: stream.TurnContext | None = None
        self._cost: float | None = None
        self._published_cost = 0.0

    def update(self, update: Json) -> None:
        if size := _count(update.get("size")):
            self._context = stream.TurnContext(_count(update.get("used")), size)
        match update.get("cost"):
            case {"currency": "USD", "amount": int(amount) | float(amount)} if 0 <= amount < _LARGEST:
                self._cost = max(amount, self._cost or 0.0)

    def publish(self, link: Link, job: Assignment, reply: Json) -> None:
        """At the end of a turn. The gateway has already counted the calls of a program that uses a key."""
        used = reply["usage"] if isinstance(reply.get("usage"), dict) else {}
        cost = None if self._cost is None else self._cost - self._published_cost
        if (used or cost) and not job.settings.runners[job.role.runner].uses_key:
            self._published_cost = self._cost or 0.0
            fields = ("totalTokens", "inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens")
            total, given, output, read, written = (_count(used.get(field)) for field in fields)
            given = max(total - output, given, read + written)  # ours includes the cached tokens
            model = job.role.model or job.role.runner
            link.emit(stream.ModelUsage("chat", model, given, output, read, written, cost))
        if self._context and job.parent is None:
            link.emit(self._context)


def _count(value: object) -> int:
    return value if type(value) is int and 0 <= value < _LARGEST else 0
