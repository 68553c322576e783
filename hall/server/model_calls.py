"""Makes an agent's model call through the gateway, and tells the core what happens to it."""

import os
from contextlib import AbstractAsyncContextManager

from anyio.lowlevel import cancel_shielded_checkpoint
from msgspec.structs import replace

from hall.config.cloud_access import signs_in
from hall.config.credentials import Credentials
from hall.core import events
from hall.core.records import Agent
from hall.gateway.gateway import Gateway
from hall.protocol.model_calls import AttemptUsage, ModelCall, Report, UpdateHold
from hall.server import model_gate
from hall.server.worker import PendingReply, Worker
from raider_worker.protocol import stream
from raider_worker.protocol.errors import ConfigError, RunError
from raider_worker.protocol.model import EngineError, ModelRequest
from raider_worker.runners.raider.compaction import context_size
from raider_worker.system.network.variables import NETWORK_VARIABLES

_NETWORK = frozenset(map(os.fsencode, NETWORK_VARIABLES))


async def call_model(gateway: Gateway, worker: Worker, pending: PendingReply, request: ModelRequest) -> None:
    agent, manager = worker.agent, worker.manager
    try:
        call = model_call(agent, worker.credentials, request)
        completion = await gateway.complete(call, AgentCallHost(worker, request))
    except EngineError as error:
        pending.fail(error, error.fault)
    except Exception as error:
        pending.fail(error, error.reason if isinstance(error, RunError) else "fatal")
    else:
        if agent.parent is None and request.purpose == "chat":
            size = context_size(agent.tree.settings.limits, completion.window)
            manager.apply(events.EventReported(agent, stream.TurnContext(completion.usage.tokens, size)))
        await cancel_shielded_checkpoint()  # so that calls that end together share a commit
        manager.flush()  # what was spent is stored before the answer is used
        pending.reply(completion)


def require_key(credentials: Credentials, engine: str) -> str | None:
    if engine not in credentials.keys:
        raise ConfigError(credentials.engine_errors.get(engine, f"the engine {engine} is not set up"))
    return credentials.keys[engine]


def model_call(agent: Agent, credentials: Credentials, request: ModelRequest) -> ModelCall:
    settings = agent.tree.settings
    network = {os.fsdecode(k): os.fsdecode(v) for k, v in credentials.environment if k in _NETWORK}

    def to(engine: str, request: ModelRequest) -> ModelCall:
        key, headers = credentials.keys.get(engine), credentials.headers.get(engine, ())
        endpoint, problem = settings.endpoints[engine], credentials.engine_errors.get(engine, "")
        is_detached = not agent.lead.attached
        variables = credentials.sign_in_variables if signs_in(endpoint, key, headers) else network
        return ModelCall(
            request, endpoint, settings.limits, key, headers, variables, is_detached, (), problem
        )

    require_key(credentials, own := agent.role.engine)
    fallbacks = tuple(
        to(engine, replace(request, model=model, effort=request.effort if engine == own else None))
        for engine, model in settings.fallback_models
        if (engine, model) != (own, request.model)
    )
    return replace(to(own, request), fallbacks=fallbacks)


class AgentCallHost:
    def __init__(self, worker: Worker, request: ModelRequest) -> None:
        self._worker = worker
        self._agent = worker.agent
        self._purpose = request.purpose
        self._is_chat = request.purpose == "chat"  # only then is it a step of the agent itself
        self._mail_count = len(worker.agent.mail_ids)

    def report(self, report: Report) -> None:
        agent, apply = self._agent, self._worker.manager.apply
        match report:
            case stream.TextDelta() | stream.ModelSwitched() if not self._is_chat:
                pass
            case stream.ModelSwitched() if agent.fallback == _fallback_name(report):
                pass
            case stream.ModelSwitched(fallback=True):
                apply(events.EventReported(agent, report))
                warning = f"switched to the fallback model {agent.fallback}: {report.reason}"
                apply(events.EventReported(agent, stream.AgentWarning(warning)))
            case AttemptUsage(model, usage, cost, text):
                text = text if self._is_chat else ""
                apply(events.UsageRecorded(agent, model, usage, cost, text, self._purpose))
            case _:
                apply(events.EventReported(agent, report))

    def check_budget(self) -> None:
        if error := self._agent.tree.spend.budget_error(self._agent.tree.settings.limits):
            raise RunError("budget", error)

    def has_new_mail(self) -> bool:
        return self._is_chat and len(self._agent.mail_ids) > self._mail_count

    def is_followed(self) -> bool:
        return self._agent.id in self._worker.manager.core.followed

    def reserve(self, call: ModelCall) -> AbstractAsyncContextManager[None]:
        return model_gate.reserved(self._worker, call)

    def held(self, message: str, since: float) -> AbstractAsyncContextManager[UpdateHold]:
        return model_gate.held(self._worker, "outage", message, since)


def _fallback_name(switch: stream.ModelSwitched) -> str | None:
    return f"{switch.engine}/{switch.model}" if switch.fallback else None
