"""Decides which agents may run.

An agent needs, in this order: the turn of its lead in its slot; if that lead is detached, a place for it
under `limits.missions`; if it is a subagent, one of its tree's permits; and a place under `limits.agents`.

A waiting agent holds neither of the last two, so a parent never blocks its own children. All are granted at
the end of an event, so that one event never both starts and stops an agent.
"""

from collections import OrderedDict

from hall.core import overlaps, reports
from hall.core.agent_states import BREAKABLE, Wait
from hall.core.events import INBOX, LaunchWorker, MemoryChanged
from hall.core.hall_state import HallState, program_mb
from hall.core.records import Agent, Tree

STARTUP_SECONDS = 20  # by then an outside program's memory shows in what the machine has left


def enqueue(hall: HallState, agent: Agent) -> None:
    """Queues the agent. Once admitted, it gets its mail or a process."""
    agent.waits.add(Wait.PERMIT)
    hall.move(agent, "queued")
    if (lead := agent.lead).slot:
        slot_queue = hall.slots.setdefault(lead.name, OrderedDict())
        slot_queue[lead.id] = lead
        if next(iter(slot_queue)) != lead.id:
            return
    tree = agent.tree
    if not (lead.attached or lead.id in hall.missions.holders):
        hall.missions.add(lead.id, lead, tree.id, has_priority=lead.has_process)
    elif agent.depth == 0 or agent.id in tree.permits:
        _request_place(hall, agent)
    else:
        (tree.returning_queue if agent.has_process else tree.fresh_queue)[agent.id] = agent
        hall.touch_tree(tree)


def dequeue(hall: HallState, agent: Agent) -> None:
    agent.waits.end(Wait.PERMIT)
    hall.places.withdraw(agent.id)
    for queue in (agent.tree.returning_queue, agent.tree.fresh_queue, hall.to_wake, hall.to_launch):
        queue.pop(agent.id, None)


def wait(hall: HallState, agent: Agent, wait: Wait, key: str = "", subject: str = "") -> None:
    agent.waits.add(wait, key, subject)
    if wait in BREAKABLE:
        hall.waiting_trees[agent.tree_id] = agent.tree
    suspend(hall, agent)


def suspend(hall: HallState, agent: Agent) -> None:
    release_permit(hall, agent)
    _deliver_replies(hall, agent)  # it will get no permit to deliver them with
    hall.move(agent, "waiting")


def release_permit(hall: HallState, agent: Agent) -> None:
    dequeue(hall, agent)
    hall.places.remove(agent.id)
    if agent.id in agent.tree.permits:
        agent.tree.permits.remove(agent.id)
        hall.touch_tree(agent.tree)


def leave_slot(hall: HallState, agent: Agent) -> None:
    slot_queue = hall.slots.get(agent.name) if agent.slot else None
    if not slot_queue or agent.id not in slot_queue:
        return
    was_first = next(iter(slot_queue)) == agent.id
    del slot_queue[agent.id]
    if not slot_queue:
        del hall.slots[agent.name]
    elif was_first:
        _enqueue_subtree(hall, next(iter(slot_queue.values())))


def on_memory_measured(hall: HallState, event: MemoryChanged) -> None:
    hall.memory_short, hall.spare_mb = event.short, event.spare_mb
    since = hall.now - STARTUP_SECONDS
    hall.starting = {key: (at, size) for key, (at, size) in hall.starting.items() if since < at <= hall.now}


def run_admitted(hall: HallState) -> None:
    _pause_missions(hall)
    while hall.missions.waiting and hall.missions.has_room(hall.limits.missions):
        _enqueue_subtree(hall, hall.missions.grant())
    for tree in hall.changed_trees.values():
        _grant_permits(hall, tree)
    while hall.places.waiting and hall.places.has_room(hall.limits.agents):
        _admit(hall, hall.places.grant())
    for agent in hall.to_wake.values():
        _run(hall, agent)
        _deliver_replies(hall, agent)
        if agent.waits.has(Wait.MAIL):
            agent.waits.end(Wait.MAIL)
            overlaps.tell(hall, agent)
            hall.reply(agent, INBOX, reports.current_mail(agent))
    hall.to_wake.clear()
    # One agent always runs, or memory would never be freed.
    while hall.to_launch and (hall.has_room or not hall.counts["running"]):
        _, agent = hall.to_launch.popitem(last=False)
        agent.has_process = True
        hall.processes += 1
        if size := program_mb(agent):
            hall.starting[agent.id] = hall.now, size
        if (branch_owner := agent.branch_owner) and branch_owner.branch:
            branch_owner.branch.state = "open"  # so that it is closed even if the launch fails
            hall.touch(branch_owner)
        _run(hall, agent)
        hall.effects.append(LaunchWorker(agent))


def _pause_missions(hall: HallState) -> None:
    """A mission that needs the user to continue gives up its place, and is the first to get one again."""
    for agent in hall.changed_agents.values():
        is_active = agent.live and (agent.state != "waiting" or agent.holds or agent.ending)
        for ids, belongs in (agent.lead.active, is_active), (agent.lead.asking, agent.request):
            (ids.add if belongs else ids.discard)(agent.id)
    for agent in hall.changed_agents.values():
        if agent.lead.asking and not agent.lead.active:
            hall.missions.remove(agent.lead_id)


def _run(hall: HallState, agent: Agent) -> None:
    agent.waits.end(Wait.PERMIT)
    hall.move(agent, "running")


def _deliver_replies(hall: HallState, agent: Agent) -> None:
    for key, body in agent.replies.items():
        hall.reply(agent, key, body)
    agent.replies.clear()


def _enqueue_subtree(hall: HallState, agent: Agent) -> None:
    if agent.state == "queued" and agent.ending is None:
        enqueue(hall, agent)
    for child in agent.live_children.values():
        _enqueue_subtree(hall, child)


def _grant_permits(hall: HallState, tree: Tree) -> None:
    limit = tree.settings.limits.max_concurrent_agents
    while len(tree.permits) < limit and (queue := tree.returning_queue or tree.fresh_queue):
        _, agent = queue.popitem(last=False)
        tree.permits.add(agent.id)
        _request_place(hall, agent)


def _request_place(hall: HallState, agent: Agent) -> None:
    """Between two steps, an agent gives its place to an attached run, or to a tree that has fewer."""
    if agent.id in hall.places.holders:
        if not (agent.has_process and hall.places.must_yield(agent.id, hall.limits.agents)):
            _admit(hall, agent)
            return
        hall.places.remove(agent.id)
        hall.to_wake.pop(agent.id, None)
    hall.places.add(agent.id, agent, agent.tree_id, has_priority=agent.lead.attached)


def _admit(hall: HallState, agent: Agent) -> None:
    (hall.to_wake if agent.has_process else hall.to_launch)[agent.id] = agent
