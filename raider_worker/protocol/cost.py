"""What work has cost, as far as that is known, and how much of it an outside program has only reported."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypedDict

from msgspec import UNSET, Struct, UnsetType


class CostFields(TypedDict):
    cost_usd: float | None  # None if any part is unknown
    known_cost_usd: float | UnsetType  # set if only a part is known
    reported_cost_usd: float | UnsetType  # set if a part is reported


class HasCostFields(Protocol):
    @property
    def cost_usd(self) -> float | None: ...
    @property
    def known_cost_usd(self) -> float | UnsetType: ...
    @property
    def reported_cost_usd(self) -> float | UnsetType: ...


class Cost(Struct, frozen=True):
    known: float = 0.0  # dollars, with the reported ones
    reported: float = 0.0  # by programs that use their own login, so no cap of the Hall's counts them
    is_partial: bool = False  # a price is unknown, or a program has reported nothing

    @classmethod
    def of(cls, row: HasCostFields) -> "Cost":
        known = row.cost_usd or row.known_cost_usd or 0.0
        return cls(known, row.reported_cost_usd or 0.0, row.cost_usd is None)

    @classmethod
    def from_json(cls, row: Mapping[str, Any]) -> "Cost":
        known = row["cost_usd"] or row.get("known_cost_usd", 0.0)
        return cls(known, row.get("reported_cost_usd", 0.0), row["cost_usd"] is None)

    @classmethod
    def total(cls, costs: Iterable["Cost"]) -> "Cost":
        return sum(costs, cls())

    def __add__(self, other: "Cost") -> "Cost":
        is_partial = self.is_partial or other.is_partial
        return Cost(self.known + other.known, self.reported + other.reported, is_partial)

    @property
    def usd(self) -> float | None:
        return None if self.is_partial else round(self.known, 8)

    def fields(self) -> CostFields:
        return CostFields(
            cost_usd=self.usd,
            known_cost_usd=round(self.known, 8) if self.is_partial and self.known else UNSET,
            reported_cost_usd=round(self.reported, 8) or UNSET,
        )

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in self.fields().items() if value is not UNSET}
