"""Model calls that must wait, for a provider or for money. Their agent is `waiting`, without a permit."""

from msgspec.structs import replace

from hall.core import concurrency
from hall.core.agent_states import CALLS, Wait
from hall.core.hall_state import HallState
from hall.core.records import Agent
from raider_worker.protocol.rows import WaitsFor


def hold(hall: HallState, agent: Agent, key: str, cause: WaitsFor) -> None:
    """Also updates a hold. One that continues the wait from before an interruption keeps its start."""
    if agent.ending is not None or agent.waits.has(Wait.TURN):
        return  # its run or its turn is over
    if (earlier := agent.holds.get(key, agent.interrupted_wait)) and earlier.reason == cause.reason:
        cause = replace(cause, since=min(cause.since, earlier.since))
    agent.holds[key] = cause
    _show_oldest(hall, agent)
    concurrency.wait(hall, agent, Wait.MODEL, key)


def release(hall: HallState, agent: Agent, key: str) -> None:
    """Replies once the call may start."""
    if carry_on(hall, agent, key):
        agent.replies[key] = None
    elif not agent.stopping:
        hall.reply(agent, key, None)


def carry_on(hall: HallState, agent: Agent, key: str) -> bool:
    """Ends a hold, also of a call that an outside program has given up. True if that queues the agent."""
    was_held = key in agent.holds
    drop(hall, agent, key)
    # With a permit, it could block the agents that its other calls wait for.
    if is_free := was_held and not agent.waits.has(*CALLS, Wait.USER, Wait.MODEL):
        concurrency.enqueue(hall, agent)
    return is_free


def drop(hall: HallState, agent: Agent, key: str) -> None:
    agent.replies.pop(key, None)
    if agent.holds.pop(key, None):
        del agent.waits[Wait.MODEL][key]
        _show_oldest(hall, agent)


def drop_all(hall: HallState, agent: Agent) -> None:
    agent.holds.clear()
    agent.waits.end(Wait.MODEL)
    if agent.waits_for:
        agent.interrupted_wait, agent.waits_for = agent.waits_for, None
        hall.touch(agent)


def _show_oldest(hall: HallState, agent: Agent) -> None:
    agent.waits_for = next(iter(agent.holds.values()), None)
    hall.touch(agent)
