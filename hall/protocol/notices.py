"""A notice is a service record of something that the user is to be told through `notify`.

It is stored with the event that causes it, and closed once every target has it. It never holds a URL.
"""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.rows import DeliveryRow, GoalRow

OWNER = "notify"
HALL_EXITS = ("hall_stopped", "hall_crash")  # reasons of the interruptions that `hall start` undoes

Kind = Literal["end", "approval", "question", "cap", "outage", "check"]  # a check of the URLs sends nothing


class Notice(Struct, kw_only=True):
    id: str
    time: float
    kind: Kind
    agent: str
    name: str
    task: str  # of its lead
    text: str = ""  # what is asked, or what missions wait for
    outcome: Outcome | None = None
    cost_usd: float | None = None
    known_cost_usd: float | UnsetType = UNSET
    reported_cost_usd: float | UnsetType = UNSET
    denied: int = 0
    session: str | None = None
    wrapped_up: str = ""  # the limit
    unmerged: list[str] = []  # the ids of the branches' authors
    failing_target: str = ""  # the branch, if it fails the merge check by itself
    delivery: DeliveryRow | None = None
    goal: GoalRow | None = None
    taken: bool = False  # sending has begun, so it is never sent again
    failures: list[str] = []


class Delivery(Struct, frozen=True):
    """A line from the Hall to the notification service, which replies with the notice's id when done."""

    notice: Notice
    urls: tuple[str, ...]

    def __repr__(self) -> str:
        return "Delivery(…)"
