"""The small stored records, which refer to agents and trees only by id."""

from typing import TYPE_CHECKING

from msgspec import Struct

from raider_worker.protocol.mail import Mail
from raider_worker.protocol.tool_calls import Result

if TYPE_CHECKING:  # `hall ps` needs no roles, and importing them is slow
    from raider_worker.protocol.role import Role


class MailRecord(Struct):
    """Kept after delivery, so that the same id is never accepted twice."""

    to: str
    mail: Mail
    delivered: bool = False


class CallRecord(Struct):
    agent: str
    key: str
    result: Result | None = None  # None while the call is open
    reply: str | None = None  # for whoever started the caller's mission
    subagent: str | None = None  # that does this step of a workflow


class SlotRecord(Struct):
    name: str
    session: str | None  # that its missions share; None gives the next one a new session


class ServiceRecord(Struct):
    """JSON that a service keeps in the store. A closed record keeps its id, to detect duplicates."""

    owner: str
    id: str
    data: str | None  # None closes it
    is_new: bool = False  # so it is ignored if its id is known


class SpendRecord(Struct):
    time: float
    tree: str
    lead: str
    dollars: float | None
    tokens: int
    unconfirmed: bool = False  # an estimate for a call that was in flight when a Hall died


class ReportedRecord(Struct):
    """What an outside program has reported. A run's start is recorded with nothing spent."""

    time: float
    lead: str
    agent: str
    dollars: float
    tokens: int


class RoleRecord(Struct):
    """Stored apart from its agent, because a role is large and seldom changes."""

    agent: str
    role: "Role"
