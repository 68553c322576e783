"""Publishes a run branch, and records what becomes of its pull request. The jobs alone know the forge."""

from collections.abc import Iterator

from msgspec.structs import replace

from hall.core import best_of, branches, concerns, events, inboxes, lifecycle, run_branches
from hall.core.agent_states import Wait
from hall.core.hall_state import HallState
from hall.core.merging import attempts
from hall.core.records import Agent
from hall.protocol.answers import without_subject
from hall.protocol.publishing import FetchResult, PublishJob, RunSummary
from raider_worker.protocol.forges import ForgeRemote
from raider_worker.protocol.outcome import Outcome

MAX_FETCHES = 3  # in one run, because others keep pushing to the branch


def publish(hall: HallState, lead: Agent, forge: ForgeRemote) -> None:
    tree, delivery, failure = lead.tree, lead.own_delivery, lead.own_branch.failure
    assert lead.ending is not None
    summary = RunSummary(
        run=lead.id,
        task=delivery.task,
        response=without_subject(lead.kept_answer or lead.ending.response or ""),
        issue=delivery.issue,
        check=delivery.check,
        check_output=failure.output if failure else "",
        goal=lead.goal_row,
        has_missed_goal=bool(lead.goal and lead.goal.error),
        **tree.spend.cost.fields(),
        tokens=tree.spend.usage.tokens,
        left=[*_what_is_left(lead)],
        guarded=delivery.guarded,
    )
    forge = replace(forge, base=delivery.base)
    job = PublishJob(
        **branches.job_fields(lead),
        forge=forge,
        commands=tree.commands,
        summary=summary,
        head=delivery.head,
        pushed=delivery.pushed,
    )
    delivery.was_published = True
    hall.effects.append(events.PublishBranch(lead, job))
    run_branches.announce(hall, lead, "publishing")


def on_published(hall: HallState, event: events.BranchPublished) -> None:
    lead, result = event.agent, event.result
    delivery = lead.own_delivery
    lead.waits.add(Wait.DELIVERY, "", "published")
    hall.touch(lead)
    if delivery.is_finished:  # `end` was called meanwhile
        delivery.pushed = result.head if result and result.head else delivery.pushed
    elif result is None:
        delivery.error = event.error if lead.is_done else ""
    elif result.state == "behind":
        lead.fetches += 1
        delivery.must_fetch = lead.fetches <= MAX_FETCHES and lead.session is not None
        cause = f"others keep pushing to its branch, or `hall logs {lead.id}` says why it cannot be fetched"
        delivery.error = "" if delivery.must_fetch else cause
    else:
        delivery.number, delivery.url, delivery.draft = result.number, result.url, result.draft
        if result.state == "opened":
            delivery.pushed = result.head
        elif lead.is_done:
            delivery.state = result.state
            if delivery.head != delivery.pushed:
                delivery.error = f"its pull request was {result.state} before the last commits were pushed"


def on_fetched(hall: HallState, lead: Agent, result: FetchResult) -> None:
    delivery = lead.own_delivery
    delivery.must_fetch, delivery.pushed = False, result.pushed or delivery.pushed
    delivery.remote_base = result.base or delivery.remote_base
    hall.touch(lead)
    if result.note and (lead.inbox or result.conflicts):  # otherwise it is not worth a model call
        inboxes.post_from_queue(hall, lead, result.note)


def end(hall: HallState, event: events.PullRequestEnded) -> None:
    lead = event.agent
    if not (delivery := lead.delivery) or not delivery.has_open_pull_request:
        return
    delivery.state, delivery.error, delivery.must_fetch = event.state, "", False
    delivery.pushed = event.head or delivery.pushed
    run_branches.announce(hall, lead, "done")
    attempts.discard_others(hall, lead)
    if lead.live or lead.state == "interrupted":
        lifecycle.stop(hall, lead, Outcome("cancelled", "stopped", f"its pull request was {event.state}"))
    else:
        branches.close_ended(hall, lead)


def _what_is_left(lead: Agent) -> Iterator[str]:
    tree = lead.tree
    team = [agent for agent in lead.subtree if not best_of.is_set_aside(tree, agent)]
    for concern in concerns.of_tree(tree, team):
        yield f"{concern.name}: {concern.message}"
    if lead.warned:
        yield f"{lead.name}: {concerns.describe_wrap_up(next(iter(lead.warned)))}"
    winner = lead.best_of.winner if lead.best_of else ""
    for task in tree.board.by_lead[lead.id]:
        if task.status not in ("completed", "deleted") and task.attempt_id == winner:
            yield f"The task '{task.subject}' is not finished."
    for agent in team:
        if agent is not lead and (branch := agent.branch) and branch.commits and not branch.failure:
            yield f"{agent.name}: its branch is not merged"
        if denied := [each for each in agent.denied if each.time >= lead.started]:
            yield f"{agent.name}: {len(denied)} of its tool calls were refused"
