"""The records of a `--best-of` run: its attempts, and which of them has won.

The lead is a workflow, and each attempt is a subagent with a run branch of its own. The winner is never
merged. When the lead's own worktree has been closed, the lead takes the winner's branch as its run branch,
and the winner works there from then on, as any subagent without a branch does. To prefer another attempt,
the lead gives that branch back and takes the other's. So only one attempt can ever be delivered.
"""

from msgspec.structs import replace

from hall.core.branch_records import Attempt, BestOf, Branch
from hall.core.events import RefusedError
from hall.core.hall_state import HallState
from hall.core.records import Agent, Tree
from hall.protocol.git_jobs import CloseResult, run_worktree_name
from raider_worker.protocol.cost import Cost
from raider_worker.protocol.messages import ChooseAttempt
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.rows import AttemptResult, AttemptRow, BestOfRow

_MAX_REASON = 1000


def on_started(agent: Agent) -> None:
    """For a new agent."""
    if agent.role.attempts and agent.delivery:
        agent.best_of = BestOf()
    elif agent.role.attempt and agent.lead.best_of:
        agent.attempt, agent.attempt_id = Attempt(), agent.id
        agent.branch = Branch(name=run_worktree_name(agent.lead.own_delivery.task, agent.id))
    elif agent.parent:
        agent.attempt_id = agent.parent.attempt_id


def attempts_of(tree: Tree, lead: Agent) -> list[Agent]:
    return [each for each in tree.agents.values() if each.attempt and each.lead_id == lead.id]


def is_set_aside(tree: Tree, agent: Agent) -> bool:
    """Whether it is the judge or part of an attempt that has not won. An outline of the tree is enough."""
    best_of = tree.agents[agent.lead_id].best_of
    return best_of is not None and agent.id != agent.lead_id and agent.attempt_id != (best_of.winner or None)


def choose(hall: HallState, lead: Agent, choice: ChooseAttempt) -> str:
    attempt = lead.tree.agents.get(choice.attempt)
    if lead.best_of is None or lead.best_of.winner or attempt is None or result_of(attempt) != "passed":
        raise RefusedError("only an attempt that has passed can win, and only once")
    lead.best_of = BestOf(attempt.id, choice.by, " ".join(choice.reason.split())[:_MAX_REASON])
    hall.save(lead)
    return ""


def describe_winner(lead: Agent) -> str:
    if not (winner := lead.tree.agents.get(lead.best_of.winner) if lead.best_of else None):
        return ""
    return f"{winner.id}\n{(winner.outcome and winner.outcome.response) or ''}"


def on_closed(hall: HallState, agent: Agent, result: CloseResult, *, discarded: bool) -> bool:
    """Returns whether a lead has taken the winner's branch, which must then be closed as its own."""
    if agent.attempt and not discarded and result.head != agent.attempt.head:
        if agent.background:  # it ran for the user, so no check follows
            agent.goal = None
        agent.attempt = Attempt(result.head, result.size, result.guarded_files)
    if agent.best_of is None or not result.removed:
        return False
    if winner := waiting_winner(agent):
        take_branch(hall, agent, winner)
        agent.own_branch.state = "open"
        return True
    if agent.is_done and not agent.best_of.winner:
        attempts = attempts_of(agent.tree, agent)
        agent.ending = _without_winner(attempts)
        if agent.goal:
            agent.goal.attempts = max((each.goal.attempts for each in attempts if each.goal), default=0)
    return False


def waiting_winner(lead: Agent) -> Agent | None:
    """The winner, until the lead has taken its branch."""
    winner = lead.tree.agents.get(lead.best_of.winner) if lead.best_of else None
    return winner if winner and winner.branch and not winner.live else None


def take_branch(hall: HallState, lead: Agent, attempt: Agent) -> None:
    assert attempt.attempt is not None
    attempt.attempt = replace(attempt.attempt, passed=result_of(attempt) == "passed")
    lead.branch, attempt.branch = attempt.branch, None
    delivery, branch = lead.own_delivery, lead.own_branch
    delivery.start, delivery.head, delivery.check = branch.base, branch.head, None
    delivery.size, delivery.guarded = attempt.attempt.size, attempt.attempt.guarded
    if not lead.live:
        delivery.state, delivery.error = "held", ""
    hall.save(attempt)
    hall.save(lead)


def result_of(attempt: Agent) -> AttemptResult:
    if (attempt.goal and attempt.goal.passed) or (attempt.attempt and attempt.attempt.passed):
        return "passed"
    if attempt.attempt is None or attempt.state != "completed":
        return "unfinished"
    if not attempt.attempt.size.files:
        return "unchanged"
    return "failed" if attempt.goal else "unchecked"


def row(tree: Tree, lead: Agent) -> BestOfRow | None:
    """An outline of the tree is enough."""
    if (best_of := lead.best_of) is None:
        return None
    rows = [_attempt_row(tree, each) for each in attempts_of(tree, lead)]
    return BestOfRow(best_of.winner or None, best_of.by, best_of.reason or None, rows)


def _attempt_row(tree: Tree, agent: Agent) -> AttemptRow:
    assert agent.attempt is not None
    size, outcome = agent.attempt.size, agent.outcome
    cost = Cost.total(each.spend.cost for each in tree.agents.values() if each.attempt_id == agent.id)
    return AttemptRow(
        id=agent.id,
        name=agent.name,
        runner=agent.runner,
        engine=agent.engine,
        model=agent.model,
        result=result_of(agent),
        reason=outcome.reason if outcome else None,
        files=size.files,
        insertions=size.insertions,
        deletions=size.deletions,
        **cost.fields(),
        kept=agent.branch is not None and agent.branch.state in ("open", "kept"),
    )


def _without_winner(attempts: list[Agent]) -> Outcome:
    """A spent budget, or an engine that has failed every attempt, says more than the goal does."""
    ends = [each.outcome for each in attempts if each.outcome]
    is_outage = all(end.reason == "engine_error" for end in ends)
    causes = [end for end in ends if end.reason == "budget" or is_outage]
    if causes:
        return Outcome("failed", causes[0].reason, f"no attempt has passed: {causes[0].error}")
    return Outcome("failed", "goal_unmet", f"none of the {len(attempts)} attempts has passed")
