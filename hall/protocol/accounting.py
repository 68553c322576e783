"""What an agent, a tree or the Hall has spent, and the Hall's own limits."""

from collections import deque
from collections.abc import Iterable

from msgspec import Struct

from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.cost import Cost
from raider_worker.protocol.settings import Limits

DAY_SECONDS = 86_400


class HallLimits(Struct, frozen=True, kw_only=True):
    """`limits:` in `.raider-hall.yml`."""

    usd_per_day: float | None = None
    missions: int | None = None
    agents: int | None = None


class Charge(Struct, frozen=True):
    """Sums are rounded, so that taking a charge away again leaves no remainder."""

    dollars: float = 0.0
    tokens: int = 0

    def __add__(self, other: "Charge") -> "Charge":
        return Charge(round(self.dollars + other.dollars, 9), self.tokens + other.tokens)

    def __sub__(self, other: "Charge") -> "Charge":
        return self + Charge(-other.dollars, -other.tokens)

    def at_least(self, other: "Charge") -> "Charge":
        return Charge(round(max(self.dollars, other.dollars), 9), max(self.tokens, other.tokens))


class LastDay:
    """The dollars spent in the last 24 hours."""

    def __init__(self, entries: Iterable[tuple[float, float]] = ()) -> None:
        self._entries = deque(entries)  # times and dollars, the oldest first
        self._dollars = sum(dollars for _, dollars in self._entries)

    def add(self, time: float, dollars: float) -> None:
        if dollars:
            self._entries.append((time, dollars))
            self._dollars += dollars

    def total(self, now: float) -> float:
        while self._entries and self._entries[0][0] <= now - DAY_SECONDS:
            self._dollars -= self._entries.popleft()[1]
        return max(round(self._dollars, 9), 0.0)


class Spend(Struct, kw_only=True):
    usage: Usage = Usage()
    dollars: float = 0.0  # for the calls whose price is known
    unpriced: bool = False
    calls: int = 0
    tool_calls: int = 0
    models: list[str] = []
    unconfirmed: Charge = Charge()  # estimated for the calls that were in flight when a Hall died
    reported: float = 0.0  # more dollars, by the word of programs that use their own login
    silent_agents: int = 0  # counts each run of such a program that has not reported its cost
    awaits_report: bool = False  # an agent's latest run is one of those

    @property
    def counted(self) -> Charge:
        """What counts towards the budgets."""
        return Charge(self.dollars, self.usage.tokens) + self.unconfirmed

    @property
    def cost(self) -> Cost:
        return Cost(self.dollars + self.reported, self.reported, self.unpriced or self.silent_agents > 0)

    @property
    def cost_usd(self) -> float | None:
        return self.cost.usd

    def add(self, model: str, usage: Usage, cost: float | None) -> None:
        self.usage += usage
        self.dollars += cost or 0
        self.unpriced |= cost is None
        self.calls += 1
        if model not in self.models:
            self.models.append(model)

    def merge(self, other: "Spend") -> None:
        self.usage += other.usage
        self.dollars += other.dollars
        self.unpriced |= other.unpriced
        self.calls += other.calls
        self.tool_calls += other.tool_calls
        self.models = list(dict.fromkeys([*self.models, *other.models]))

    def budget_error(self, limits: Limits) -> str | None:
        return used_up(limits, self.counted)


def used_up(limits: Limits, spent: Charge) -> str | None:
    """Names the budget that is used up, if any."""
    if limits.budget_usd is not None and spent.dollars >= limits.budget_usd:
        return f"budget_usd of ${limits.budget_usd:g} is used up (${spent.dollars:.4f} spent)"
    if limits.budget_tokens is not None and spent.tokens >= limits.budget_tokens:
        return f"budget_tokens of {limits.budget_tokens:,} is used up ({spent.tokens:,} spent)"
    return None
