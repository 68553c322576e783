"""The messages to and from the gateway: a call goes in, reports and then a completion come out."""

from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

from msgspec import Struct

from hall.protocol.caller import Headers
from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.model import Endpoint, ModelRequest
from raider_worker.protocol.relay import ReplyPiece
from raider_worker.protocol.settings import Limits
from raider_worker.protocol.stream import AgentWarning, ModelSwitched, ModelWait, TextDelta

RelayedApi = Literal["messages", "responses", "chat", "gemini"]
SendPiece = Callable[[ReplyPiece], Awaitable[None]]


class RelayedRequest(Struct, frozen=True, kw_only=True):
    """An outside agent's request, as it is sent to the provider."""

    api: RelayedApi
    model: str
    url: str
    headers: dict[str, str]
    body: bytes
    input_tokens: int  # estimated
    output_limit: int | None
    is_streamed: bool
    is_free: bool  # it only counts tokens
    is_side_call: bool  # no step of the agent, which would offer tools: a title, a summary or a count


class ModelCall(Struct, frozen=True):
    request: ModelRequest
    endpoint: Endpoint
    limits: Limits
    key: str | None
    headers: Headers = ()
    network: dict[str, str] = {}  # the caller's variables for proxies and certificates
    is_detached: bool = False
    fallbacks: tuple["ModelCall", ...] = ()  # the same request for other models
    problem: str = ""  # why this fallback cannot be called
    relayed: RelayedRequest | None = None  # sent in place of `request`, which then only names the model

    @property
    def account(self) -> Hashable:
        """Whose quota the call uses. A cloud's libraries find the account through variables."""
        names = ("AWS_", "GOOGLE_", "CLOUDSDK_", "AZURE_", "ANTHROPIC_VERTEX_")
        return self.key or frozenset(item for item in self.network.items() if item[0].startswith(names))

    @property
    def name(self) -> str:
        return f"{self.endpoint.engine}/{self.request.model}"

    @property
    def outlasts_outages(self) -> bool:
        return self.is_detached and self.limits.max_retries != 0

    def __repr__(self) -> str:
        return "ModelCall(…)"


class AttemptUsage(Struct, frozen=True):
    """What one attempt has used and written, however it ended."""

    model: str
    usage: Usage
    cost: float | None
    text: str


Report = TextDelta | ModelWait | ModelSwitched | AgentWarning | AttemptUsage
UpdateHold = Callable[[str, str], None]  # with a new message and alert; see `WaitsFor`


class CallHost(Protocol):
    """The side of a call that knows its agent and its tree."""

    def report(self, report: Report) -> None:
        """`ModelSwitched` names the model of every answer, so the host drops those that change nothing."""

    def check_budget(self) -> None:
        """Raises `RunError` if one is used up, since other calls spend meanwhile."""

    def has_new_mail(self) -> bool:
        """Whether the agent has mail to read before its request is sent."""

    def is_followed(self) -> bool:
        """Whether a client follows this very agent, so that its text should come without delay."""

    def reserve(self, call: ModelCall) -> AbstractAsyncContextManager[None]:
        """Surrounds each attempt. It may wait for room under a cap, or raise `RunError`."""

    def held(self, message: str, since: float) -> AbstractAsyncContextManager[UpdateHold]:
        """Surrounds the wait for an outage, with its probes."""
