"""The Hall's side of a workflow's steps.

A step that starts or continues a subagent is a call that stays open until the subagent's run ends. A new
worker repeats every call that has not succeeded, and the call then rejoins, resumes or replaces its subagent.
An interrupted subagent therefore resumes only once the workflow asks for it again.
"""

from msgspec.structs import replace

from hall.core import concurrency, inboxes, lifecycle, reports
from hall.core.agent_states import Wait
from hall.core.events import OverBudgetError, RefusedError
from hall.core.flat_records import CallRecord
from hall.core.hall_state import HallState
from hall.core.merging import merges
from hall.core.records import Agent
from raider_worker.protocol import messages
from raider_worker.protocol.mail import RERUN, Mail
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.tool_calls import Result

# After these failures the conversation is still sound, so continuing it saves what it has cost.
_CONTINUED = (
    *("budget", "timeout", "max_iterations", "plan_limit"),
    *("crash", "hang", "engine_error", "login", "worktree"),
)
_CANCELLED = Outcome("cancelled", "stopped", "the workflow has cancelled its step")
_TRY_AGAIN = "Your work has not passed the Hall's check. Continue the task, and describe the whole change."
UNWANTED = Outcome("cancelled", "stopped", "the workflow no longer asks for it")


def advance(hall: HallState) -> None:
    """Runs after each event. A workflow fetches no mail between steps, so it is given its permit here."""
    for agent in [each for each in hall.changed_agents.values() if each.is_workflow]:
        if agent.state == "waiting" and agent.has_process and not (agent.ending or agent.waits):
            concurrency.enqueue(hall, agent)


def ask_to_rerun(hall: HallState, workflow: Agent) -> None:
    """A `--best-of` run without a winner gets a message instead, since all its steps are finished."""
    mail_id, end = f"{workflow.id}:{len(workflow.mail_ids)}", workflow.outcome
    if workflow.best_of and not workflow.best_of.winner and end and end.reason == "goal_unmet":
        mail = Mail(f"retry:{mail_id}", "user", _TRY_AGAIN)
    else:
        mail = Mail(f"{RERUN}{mail_id}", "notification", "The user has resumed the workflow.")
    inboxes.post(hall, workflow, mail)


def rejoin(hall: HallState, workflow: Agent, call: CallRecord, spawn: messages.Spawn) -> bool:
    """Returns False if the step needs a new subagent."""
    if (child := workflow.tree.agents.get(call.subagent or "")) is None:
        return False
    if child.outcome and child.state == "failed" and child.outcome.reason not in _CONTINUED:
        return False
    if not child.live and child.state != "completed":
        if child.session is None:
            return False
        lifecycle.set_role(hall, child, spawn.role)  # the user may have fixed its definition
    _wait_for(hall, workflow, call, child, has_mail=False)
    return True


def continue_agent(
    hall: HallState, workflow: Agent, call: CallRecord, child: Agent, request: messages.ContinueAgent
) -> None:
    if child.parent is not workflow:
        raise RefusedError(f"{child.label} is not a subagent of this workflow")
    lifecycle.check_resumable(child, even_cancelled=True)
    mail = Mail(f"{workflow.id}:{call.key}", "user" if child.is_workflow else "task", request.text)
    if is_new := mail.id not in child.mail_ids:
        if child.role.schema != request.schema:
            lifecycle.set_role(hall, child, replace(child.role, schema=request.schema))
        inboxes.post(hall, child, mail, workflow)
    call.subagent = child.id
    _wait_for(hall, workflow, call, child, has_mail=is_new)


def cancel_step(hall: HallState, workflow: Agent, key: str) -> str:
    if (call := workflow.calls.get(key)) is None or call.result is not None:
        return "It has ended."
    if call.subagent:
        lifecycle.stop(hall, workflow.tree.agents[call.subagent], _CANCELLED)
    elif author_id := workflow.waits[Wait.MERGE].get(key):
        merge = hall.merges[author_id]
        del merge.waiters[workflow.id, key]
        hall.answer_call(workflow, key, Result("The merge is cancelled.", is_error=True))
        merges.drop_if_unwanted(hall, merge)
    return "It is cancelled."


def stop_unwanted(hall: HallState, workflow: Agent) -> None:
    """For a workflow that has answered: stops the subagents that earlier runs of its file have asked for."""
    for child in [*workflow.live_children.values(), *workflow.interrupted_children.values()]:
        if not child.background:
            lifecycle.stop(hall, child, UNWANTED)


def show_branch(call: CallRecord, author: Agent) -> None:
    """Answers with the commits between which the author's unmerged work lies."""
    branch = author.branch
    has_work = branch and branch.state in ("open", "kept") and branch.base and branch.head
    call.result = Result("", details={"range": [branch.base, branch.head]} if branch and has_work else None)


def budget_details(caller: Agent, refusal: RefusedError) -> dict[str, str] | None:
    """The details of a step that is refused because the budget is spent."""
    if caller.is_workflow and isinstance(refusal, OverBudgetError):
        return {"id": "", "name": "", "status": "failed", "reason": "budget", "error": str(refusal)}
    return None


def _wait_for(hall: HallState, workflow: Agent, call: CallRecord, child: Agent, *, has_mail: bool) -> None:
    if child.state == "completed" and not has_mail:
        call.result = reports.step_result(child)
        return
    child.call_key, child.background = call.key, False
    hall.touch(child)
    lifecycle.resume(hall, child, is_awaited=True)
    workflow.waits.add(Wait.SUBAGENT, child.id)
