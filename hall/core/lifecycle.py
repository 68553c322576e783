"""Starts, resumes and ends runs."""

from msgspec.structs import replace

from hall.core import (
    approvals,
    best_of,
    board,
    branches,
    concurrency,
    goals,
    inboxes,
    reported_spending,
    reports,
    run_branches,
    spending,
    target_check,
    team_text,
)
from hall.core.agent_states import HALL_DIED, Wait
from hall.core.concerns import final_outcome, is_cut_short
from hall.core.events import RefusedError, StopWorker, WorkerExited
from hall.core.flat_records import RoleRecord
from hall.core.hall_state import HallState
from hall.core.records import Agent, Tree
from raider_worker.protocol import stream
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.role import Role

MAX_CRASHES = 3

_TOO_MANY_CRASHES = Outcome(
    "failed", "crash", f"given up after {MAX_CRASHES} crashes in a row; see the Hall's log"
)
_PARENT_FAILED = Outcome("interrupted", "parent_failed", "its parent failed")


def start(
    hall: HallState, tree: Tree, agent: Agent, role: Role, task: Mail, issue: int | None = None
) -> None:
    """Starts the first run of a new agent."""
    tree.add(agent, role)
    agent.runner = role.runner
    if agent.parent is None:
        run_branches.configure(hall, agent, tree.settings, agent.description, issue)
        goals.configure(agent)
    best_of.on_started(agent)
    branches.assign(agent)
    hall.add_live(agent)
    hall.save(RoleRecord(agent.id, role))
    inboxes.post(hall, agent, task)
    agent.started = hall.now
    tree.runs += 1
    _begin_run(hall, agent, resumed=False)


def check_resumable(agent: Agent, *, even_cancelled: bool = False) -> None:
    """Raises unless the agent is live, or can be resumed together with its ancestors."""
    above: Agent | None = agent
    while above is not None:
        if above.stopping:
            raise RefusedError(f"{above.label} is stopping; try again once it has ended")
        if above.state == "cancelled" and not (even_cancelled and above is agent):
            raise RefusedError(f"{above.label} is stopped until the user runs `hall resume {above.id}`")
        run_branches.check_settled(above)
        if above.session is None and (above.ending is not None or not above.live):
            raise RefusedError(f"{above.label} has ended and has no session to resume")
        above = above.parent


def check_reachable(agent: Agent) -> None:
    """Like `check_resumable`, for the Hall and other agents, which may not resume an interrupted lead."""
    check_resumable(agent)
    if (lead := agent.lead).state == "interrupted":
        raise RefusedError(f"{lead.label} is interrupted until the user runs `hall resume {lead.id}`")


def resume_detached(hall: HallState, agent: Agent) -> None:
    if not agent.lead.live:
        agent.lead.attached = False  # its client left when it ended
    resume(hall, agent)


def resume(hall: HallState, agent: Agent, *, is_awaited: bool = False) -> None:
    """Resumes an ended agent, its ancestors, and their interrupted descendants, up to a workflow's steps."""
    if agent.parent and not agent.parent.live:
        resume(hall, agent.parent)
    if agent.live:
        return
    if agent.state != "interrupted":
        agent.run += 1
        agent.tree.runs += 1
        agent.background = agent.parent is not None and not is_awaited
        agent.started, agent.last_text, agent.crashes, agent.interrupted_wait = hall.now, "", 0, None
        agent.wrapped_up, agent.kept_answer = "", None
        drop_overrides(hall, agent)
    agent.outcome, agent.fetches = None, 0
    if agent.goal:
        agent.goal.reopen()
    run_branches.on_run_begun(hall, agent)
    hall.move(agent, "queued")
    _begin_run(hall, agent, resumed=True)
    for child in [*agent.interrupted_children.values()]:
        if child.background or not agent.is_workflow:
            resume(hall, child)


def set_role(hall: HallState, agent: Agent, role: Role) -> None:
    agent.role, agent.definition, agent.engine, agent.model = role, role.agent, role.engine, role.model
    agent.runner = role.runner
    branches.assign(agent)
    hall.save(RoleRecord(agent.id, role))


def add_overrides(hall: HallState, agent: Agent, role: Role) -> None:
    """Applies a /command's role. A live agent keeps what the command that started its run has added."""
    before = agent.role
    allow, commands = before.allow + role.allow, before.commands + role.commands
    set_role(
        hall, agent, replace(role, allow=allow, commands=commands, publishes_replies=before.publishes_replies)
    )
    hall.touch(agent)


def drop_overrides(hall: HallState, agent: Agent) -> None:
    """A /command's overrides last one run or turn."""
    if (usual := agent.role.without_overrides()) != agent.role:
        set_role(hall, agent, usual)


def stop(hall: HallState, agent: Agent, outcome: Outcome) -> None:
    """Ends a run early. Cancelling also cancels its descendants; any other outcome only interrupts them."""
    if outcome.status == "interrupted" and agent.parent and agent.parent.live and not agent.parent.stopping:
        outcome = Outcome("failed", outcome.reason, outcome.error)  # its parent would wait for ever
    if agent.live and _overrides(outcome, agent):
        agent.ending = outcome
        hall.touch(agent)
        concurrency.dequeue(hall, agent)
        approvals.withdraw(hall, agent)
        spending.withdraw(hall, agent)
        board.stop_waiting(hall, agent)
        if agent.has_process:
            hall.effects.append(StopWorker(agent, outcome))
    inherited = Outcome(outcome.status, outcome.reason, outcome.error)
    for child in [*(agent.children if outcome.status == "cancelled" else agent.live_children.values())]:
        stop(hall, child, _PARENT_FAILED if outcome.status == "failed" else inherited)
    if agent.state == "interrupted" and outcome.status == "cancelled":
        _end_run(hall, agent, outcome)
    else:
        end_if_ready(hall, agent)


def on_outcome_reported(hall: HallState, agent: Agent, outcome: Outcome) -> None:
    """A worker may fail its run, and amend one that the Hall has let complete. It cannot complete one."""
    if outcome.status == "interrupted" and agent.ending is None and agent.slot:
        for later in [*hall.slots[agent.name].values()][1:]:  # or they would overtake it in their session
            stop(hall, later, outcome)
    is_early_end = agent.ending is None and outcome.status != "completed"
    is_amendment = agent.ending is not None and agent.ending.status == "completed"
    if is_amendment and outcome.status == "completed":
        agent.ending = outcome
        hall.touch(agent)
    elif is_early_end or (is_amendment and outcome.status == "failed"):
        agent.ending = None
        stop(hall, agent, outcome)


def on_worker_exited(hall: HallState, event: WorkerExited) -> None:
    agent = event.agent
    hall.processes -= agent.has_process
    hall.starting.pop(agent.id, None)
    agent.has_process = False
    agent.pid = agent.tool = None
    agent.open_tools.clear()
    agent.waits.end(Wait.MAIL, Wait.TURN)
    hall.touch(agent)
    approvals.withdraw(hall, agent)
    spending.withdraw(hall, agent)
    concurrency.suspend(hall, agent)
    if agent.ending is not None:
        end_if_ready(hall, agent)
    elif not event.launcher_died or agent.session is None:
        stop(hall, agent, event.outcome)
    elif _has_crashed_too_often(agent):
        stop(hall, agent, _TOO_MANY_CRASHES)
    else:
        concurrency.enqueue(hall, agent)


def recover(hall: HallState, tree: Tree) -> None:
    """Ends the runs that the previous Hall left open."""
    open_runs = [agent for agent in tree.agents.values() if agent.live]
    for agent in open_runs:
        hall.add_live(agent)
        if agent.ending is None:
            crashed = agent.pid is not None and _has_crashed_too_often(agent)
            agent.ending = _TOO_MANY_CRASHES if crashed else HALL_DIED
        agent.pid = agent.tool = None
        approvals.withdraw(hall, agent)
        spending.withdraw(hall, agent)
        spending.recover(hall, agent)
    for agent in reversed(open_runs):  # children first, so that a parent's inbox has their reports
        assert agent.ending is not None
        is_unfinished = (
            agent.inbox or agent.interrupted_children or branches.must_close(agent) or agent.has_final_steps
        )
        continues = agent.ending.status == "completed" and is_unfinished
        _end_run(hall, agent, HALL_DIED if continues else agent.ending, recovering=True)


def _begin_run(hall: HallState, agent: Agent, *, resumed: bool) -> None:
    agent.published_state = None
    if agent.parent:
        if not agent.background:
            agent.parent.waits.add(Wait.SUBAGENT, agent.id)  # it is suspended once it makes the call
        started = reports.agent_started(agent, resumed=resumed)
        hall.publish(agent, reported_spending.start(hall, agent, started))
    if not agent.has_process:
        concurrency.enqueue(hall, agent)


def _has_crashed_too_often(agent: Agent) -> bool:
    agent.crashes += 1
    return agent.crashes >= MAX_CRASHES


def _overrides(outcome: Outcome, agent: Agent) -> bool:
    if agent.ending is None:
        return True
    match agent.ending.status:
        case "completed":
            return bool(agent.inbox or agent.live_children or agent.has_final_steps)
        case "interrupted":
            return outcome.status == "cancelled"
        case "cancelled":
            return outcome.signal is not None  # the user has stopped waiting for it
    return False


def end_if_ready(hall: HallState, agent: Agent) -> None:
    if agent.ending is None or agent.has_process or agent.waits.has(Wait.WORKTREE, Wait.DELIVERY, Wait.GOAL):
        return
    is_complete, delivery = agent.ending.status == "completed", agent.delivery
    must_fetch = delivery is not None and delivery.must_fetch and agent.session is not None
    if is_complete and (agent.inbox or agent.live_children or must_fetch):
        agent.ending = None  # mail arrived while its worker was exiting, so a new worker continues
        if agent.goal:
            agent.goal.reopen()
        concurrency.enqueue(hall, agent)
    elif agent.live_children:
        return
    elif branches.must_close(agent):
        branches.close(hall, agent)
    elif not target_check.cancel(hall, agent):
        return
    elif is_complete and delivery and delivery.state == "working" and agent.id not in hall.merges:
        agent.waits.add(Wait.DELIVERY, "", "closed")
        hall.touch(agent)
    elif is_complete and goals.is_due(agent) and not (delivery and delivery.state != "working"):
        goals.request(hall, agent)
    else:
        _end_run(hall, agent, agent.ending)


def _end_run(hall: HallState, agent: Agent, outcome: Outcome, *, recovering: bool = False) -> None:
    if outcome.reason != HALL_DIED.reason:
        agent.crashes = 0
    if outcome.status != "interrupted":
        run_branches.on_run_ended(hall, agent, outcome)
    if agent.parent is None and outcome.reason == "budget":
        outcome = replace(outcome, limit=spending.used_up_limit(hall, agent.tree))
    if agent.parent is None and agent.conversation is None and outcome.status == "completed":
        agent.wrapped_up = next(iter(agent.warned), "")
        if agent.kept_answer:
            outcome = replace(outcome, response=agent.kept_answer, structured_output=agent.kept_output)
        outcome = final_outcome(agent, outcome)
    agent.ending, agent.outcome, agent.attended, agent.conversation = None, outcome, False, None
    concurrency.release_permit(hall, agent)
    hall.move(agent, outcome.status)
    hall.missions.remove(agent.id)
    concurrency.leave_slot(hall, agent)
    freed = []
    if outcome.status != "interrupted":
        branches.close_late(hall, agent)
        freed = board.release(hall, agent)
    _note_if_cut_short(agent, outcome, freed)
    if outcome.status == "completed" or outcome.response is not None:
        hall.publish(agent, stream.Message(role="assistant", content=outcome.response))
    parent = agent.parent
    if parent is None:
        hall.publish(agent, stream.RunState(state=outcome.status))
        hall.publish(agent, reports.run_finished(agent))
        return
    hall.publish(agent, reports.agent_finished(agent))
    parent.waits[Wait.SUBAGENT].pop(agent.id, None)
    if outcome.status != "interrupted":
        _report_to_parent(hall, agent, parent, freed)
    if not recovering:
        inboxes.advance(hall, parent)
        end_if_ready(hall, parent)


def _note_if_cut_short(agent: Agent, outcome: Outcome, freed: list[str]) -> None:
    """A run that only fixes what the merge queue has sent back does not finish the work before it."""
    if (branch := agent.branch) is None:
        return
    if is_cut_short(outcome):
        branch.cut_short = team_text.describe_outcome(outcome)
    elif freed:
        branch.cut_short = f"without finishing task {', '.join(freed)}"
    elif outcome.status != "interrupted" and not branch.is_sent_back:
        branch.cut_short = ""


def _report_to_parent(hall: HallState, agent: Agent, parent: Agent, freed: list[str]) -> None:
    if (merge := hall.merges.get(agent.id)) and merge.resumed_parent > agent.tree.last_prompt_time:
        return  # the user requested this merge and gets its result; the parent has nothing to do
    if agent.background:
        mail = Mail(f"{agent.id}:{agent.run}", "notification", reports.background_notification(agent, freed))
        inboxes.post(hall, parent, mail, agent)
    elif parent.is_workflow:
        hall.answer_call(parent, agent.call_key, reports.step_result(agent))
    else:
        hall.answer_call(parent, agent.call_key, reports.foreground_result(agent, freed))
