"""Lets a model call wait in the core: for its provider, or for room under the caps on spending."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from hall.core import events
from hall.gateway.model_checks import estimate, require_price
from hall.protocol.model_calls import ModelCall, UpdateHold
from hall.server.worker import LocalReply, Worker
from raider_worker.protocol import stream
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.rows import WaitsFor
from raider_worker.system.ids import new_id


@asynccontextmanager
async def held(
    worker: Worker, reason: str, message: str, since: float | None = None
) -> AsyncIterator[UpdateHold]:
    """The agent is `waiting` inside the block, and queues for a permit at its end. Yields an updater."""
    agent, apply, key, start = worker.agent, worker.manager.apply, new_id(), since or time.time()

    def update(message: str, alert: str = "") -> None:
        apply(events.ModelCallHeld(agent, key, WaitsFor(reason, message, round(start, 3), alert)))

    update(message)
    try:
        yield update
        await _ask(worker, key, events.ModelCallReleased(agent, key))
    finally:
        apply(events.ModelCallEnded(agent, key))


@asynccontextmanager
async def reserved(worker: Worker, call: ModelCall) -> AsyncIterator[None]:
    """Surrounds one attempt, and raises `RunError` if a budget forbids it."""
    agent, manager, key = worker.agent, worker.manager, new_id()
    limits, hall_limits, model = agent.tree.settings.limits, manager.core.limits, call.request.model
    if (limits.budget_usd, limits.budget_tokens, hall_limits.usd_per_day) == (None, None, None):
        yield
        return
    require_price(call.endpoint, model, limits, hall_limits)
    known_mail = {*agent.inbox}
    await _wait_for_store(worker)
    try:
        if error := await _ask(worker, key, events.ReservationRequested(agent, key, model, *estimate(call))):
            raise RunError("budget", str(error))
        if call.request.purpose == "chat" and not call.relayed and agent.inbox.keys() - known_mail:
            raise RunError("outdated", "mail has come while the call waited")
        manager.flush()  # so that the next Hall counts the call if this one dies
        yield
    finally:
        manager.apply(events.ModelCallEnded(agent, key))


async def _wait_for_store(worker: Worker) -> None:
    """Otherwise spending would be forgotten in a restart, and the budget spent twice."""
    if problem := worker.manager.store_problem:
        wait = stream.ModelWait(0, f"the budget cannot be kept: {problem}", 1)
        worker.manager.apply(events.EventReported(worker.agent, wait))
        while worker.manager.store_problem:
            await anyio.sleep(0.5)


async def _ask(worker: Worker, key: str, event: events.Event) -> object:
    worker.requests[key] = reply = LocalReply()
    try:
        worker.manager.apply(event)
        return await reply
    finally:
        worker.requests.pop(key, None)
