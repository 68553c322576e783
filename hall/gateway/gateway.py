"""The gateway's one entry, which knows of its callers only what is in hall/protocol/model_calls.py.

The callers of one endpoint share its connections, its throttle and what is known of its outages.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

import anyio
import msgspec

from hall.gateway.engines import prices
from hall.gateway.engines.adapter import Adapter
from hall.gateway.engines.connect import connect
from hall.gateway.first_writer import FirstWriter
from hall.gateway.health import ModelHealth
from hall.gateway.model_checks import require_price
from hall.gateway.outages import ModelChain
from hall.gateway.retries import RetryingCall
from hall.gateway.throttle import Throttle
from hall.protocol.model_calls import CallHost, ModelCall, SendPiece
from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.model import Completion, EngineError
from raider_worker.protocol.relay import ReplyPiece
from raider_worker.system.concurrency import run_in_thread
from raider_worker.system.network.variables import NETWORK_VARIABLES

if TYPE_CHECKING:
    from hall.gateway.engines.relay import RelayClient

IDLE_SECONDS = 300.0

T = TypeVar("T")


@dataclass
class _EndpointState:
    """Shared by all callers of one endpoint with one key."""

    throttle: Throttle = field(default_factory=Throttle)
    adapters: dict[Hashable, Adapter] = field(default_factory=dict)  # by their settings
    relay_clients: dict[Hashable, "RelayClient"] = field(default_factory=dict)
    models: defaultdict[Hashable, ModelHealth] = field(default_factory=lambda: defaultdict(ModelHealth))
    callers: int = 0
    last_used: float = 0.0

    def attempts(self, call: ModelCall, host: CallHost, adapter: Adapter) -> RetryingCall:
        require_price(call.endpoint, call.request.model, call.limits)
        # One run's broken proxy, or its project's spent quota, is no outage for the others.
        route = frozenset(item for item in call.network.items() if item[0] in NETWORK_VARIABLES)
        health = self.models[call.request.model, route, call.headers]
        return RetryingCall(call, host, adapter, self.throttle, health)


class Gateway:
    def __init__(self) -> None:
        self._states: defaultdict[tuple[str, Hashable], _EndpointState] = defaultdict(_EndpointState)
        self._connecting = anyio.Lock()

    async def prepare(self, call: ModelCall) -> None:
        """Loads the SDK and the prices, which takes a second or two the first time."""
        with self._using(call) as state:
            await self._connected(state.adapters, call, _connect)

    async def complete(self, call: ModelCall, host: CallHost) -> Completion:
        async def prepare(call: ModelCall) -> RetryingCall:
            state = in_use.enter_context(self._using(call))
            return state.attempts(call, host, await self._connected(state.adapters, call, _connect))

        with ExitStack() as in_use:
            return await ModelChain(call, host, prepare).run()

    async def relay(self, call: ModelCall, host: CallHost, send: SendPiece) -> ReplyPiece:
        """Sends the pieces of the reply to `call.relayed`, and returns the last. Raises to end the agent."""

        async def prepare(call: ModelCall) -> RetryingCall:
            return state.attempts(call, host, relay)

        assert call.relayed is not None
        with self._using(call) as state:
            client = await self._connected(state.relay_clients, call, _connect_relay)
            relay = client.relay(call.relayed, send)
            if call.relayed.is_free:
                return await relay.pass_once()
            try:
                await ModelChain(call, host, prepare).run()
            except EngineError:
                if relay.last is None:
                    raise
        assert relay.last is not None
        return relay.last

    async def close_idle(self, seconds: float = IDLE_SECONDS) -> None:
        for name, state in list(self._states.items()):
            if not state.callers and anyio.current_time() - state.last_used >= seconds:
                del self._states[name]
                for adapter in state.adapters.values():
                    await adapter.aclose()
                for client in state.relay_clients.values():
                    await client.aclose()

    async def _connected(self, known: dict[Hashable, T], call: ModelCall, new: Callable[[ModelCall], T]) -> T:
        settings = msgspec.json.encode(call.endpoint), frozenset(call.network.items()), call.headers
        if settings not in known:
            async with self._connecting:
                if settings not in known:
                    known[settings] = await run_in_thread(new, call, abandon_on_cancel=True)
        return known[settings]

    @contextmanager
    def _using(self, call: ModelCall) -> Iterator[_EndpointState]:
        state = self._states[call.endpoint.url, call.account]
        state.callers += 1
        try:
            yield state
        finally:
            state.callers -= 1
            state.last_used = anyio.current_time()


def _connect(call: ModelCall) -> Adapter:
    adapter = connect(call.endpoint, call.key, call.network, call.headers)
    prices.cost(call.endpoint, call.request.model, Usage(1, 1))
    return FirstWriter(adapter, call.endpoint) if call.endpoint.api == "messages" else adapter


def _connect_relay(call: ModelCall) -> "RelayClient":
    from hall.gateway.engines.relay import RelayClient

    prices.cost(call.endpoint, call.request.model, Usage(1, 1))
    return RelayClient(call)
