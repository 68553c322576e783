"""Passes on what an outside program reports of its context, tokens and cost."""

from msgspec.structs import asdict

from raider_worker.protocol import stream
from raider_worker.protocol.conversation import Usage
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.launch import Json

_LARGEST = 10**12


class ReportedUsage:
    """Lasts as long as the program's process, whose cost is a running total."""

    def __init__(self) -> None:
        self._context: stream.TurnContext | None = None
        self._cost: float | None = None
        self._published_cost = 0.0
        self._bypasses_proxy = False

    def update(self, update: Json) -> None:
        if size := _count(update.get("size")):
            self._context = stream.TurnContext(_count(update.get("used")), size)
        match update.get("cost"):
            case {"currency": "USD", "amount": int(amount) | float(amount)} if 0 <= amount < _LARGEST:
                self._cost = max(amount, self._cost or 0.0)

    def publish(self, context: Context, reply: Json) -> None:
        """At the end of a turn. The gateway has already counted the calls that passed through it."""
        has_answered = reply.get("stopReason") == "end_turn"
        if context.program.uses_key and not context.has_used_proxy and (has_answered or self._cost):
            if not self._bypasses_proxy:
                context.warn(
                    f"{context.title} has answered without a model call through the Hall, "
                    "so its cost is only what it reports, and budgets cannot stop it"
                )
            self._bypasses_proxy = True
        if not context.program.uses_key or (self._bypasses_proxy and not context.has_used_proxy):
            cost = None if self._cost is None else self._cost - self._published_cost
            self._published_cost = self._cost or 0.0
            model, usage = context.job.role.model or context.job.role.runner, _tokens(reply.get("usage"))
            context.meter.count(model, usage, cost)
            if usage.tokens or cost or (self._bypasses_proxy and not self._cost):
                context.link.emit(stream.ModelUsage("chat", model, **asdict(usage), cost_usd=cost))
            if self._cost and not reply:  # it was cut off, so it may have spent more than it has reported
                context.link.emit(stream.ModelUsage("chat", model, **asdict(Usage()), cost_usd=None))
        if self._context and context.job.parent is None:
            context.link.emit(self._context)


def _tokens(used: object) -> Usage:
    fields = ("totalTokens", "inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens")
    total, given, output, read, written = (_count(isinstance(used, dict) and used.get(one)) for one in fields)
    return Usage(
        max(total - output, given, read + written), output, read, written
    )  # input includes the cache


def _count(value: object) -> int:
    return value if type(value) is int and 0 <= value < _LARGEST else 0
