"""`hall report`. It reads the store and git, so it needs no Hall."""

import os
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import get_args

from msgspec import UNSET, to_builtins
from msgspec.structs import asdict

from hall.core import best_of, reports, team_text
from hall.core.concerns import GOAL_UNMET, describe_wrap_up
from hall.core.records import Agent, Tree
from hall.core.spending import DAY_CAP, RESERVATION
from hall.protocol import notices
from hall.protocol.git_jobs import branch_of
from hall.protocol.report import Changes, Mission, Need, NeedKind, Report, Total
from hall.protocol.watches import WATCHES, Watch, watch_id
from hall.store.reader import Reader, read_store
from hall.store.spend import Spent
from hall.surfaces.commands.concerns import failing_targets, kept_authors, tree_concerns, waiting_deliveries
from hall.surfaces.commands.ps import mark_interrupted
from hall.surfaces.terminal.report import warn, write, write_json
from hall.views.delivery import DELIVERY_FAILURES, delivery_summary
from hall.views.next_steps import (
    RAISE_DAILY_CAP,
    delivery_steps,
    first_step,
    fix_target,
    next_steps,
    root_flag,
)
from hall.views.notices import describe_end, first_line
from hall.views.report import report_lines
from hall.views.text import counted, format_since, short_path
from hall.workspace.lock import is_locked
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.rows import Concern

_SCREEN = os.terminal_size((110, 40))  # where there is no terminal to ask
_SENDING_SECONDS = 300  # after which a notice that a running Hall has not sent counts as stuck


def show_report(root: Path, seconds: float, *, everything: bool, as_json: bool) -> None:
    report = build_report(root, max(time.time() - seconds, 0))
    if as_json:
        fields = asdict(report)
        write_json(**to_builtins(fields.pop("total")), **fields)
        return
    columns, lines = shutil.get_terminal_size(_SCREEN) if sys.stdout.isatty() else _SCREEN
    height = None if everything else max(lines, 24) - 2  # the prompts above and below
    heading, *rest = report_lines(report, max(columns, 80), height)
    if report.needs_you and (flag := root_flag(root)):
        heading += f" (add{flag} to each command)"
    write("\n".join([heading, *rest]))


def build_report(root: Path, since: float) -> Report:
    has_hall = is_locked(root)
    with read_store(root) as store:
        trees = [store.outline(tree_id) for tree_id in store.trees_to_report(since)]
        spent, total, count = store.spent_by_lead(since), store.spent(since), store.count_leads()
        needs = notification_needs(store, since, has_hall=has_hall)
        stalled = {
            lead.id: need for lead in store.with_open_pull_request() if (need := _round_need(store, lead))
        }
    agents = [agent for tree in trees for agent in tree.agents.values()]
    if not has_hall:
        mark_interrupted(agents)
    teams = defaultdict[str, list[Agent]](list)
    for agent in agents:
        teams[agent.lead_id].append(agent)
    kept = {author for tree in trees for author in kept_authors(root, tree)}
    kept |= waiting_deliveries(root, agents).keys()
    concerns = {tree.id: tree_concerns(root, tree).concerns for tree in trees}
    by_id = {tree.id: tree for tree in trees}
    missions, failing = [], failing_targets(trees)
    blocked = {tree.id: tree.target for tree in trees if tree.target in failing}
    for lead_id, team in teams.items():
        is_recent = lead_id in spent or any(agent.live or agent.last_activity >= since for agent in team)
        if is_recent:
            own = spent.get(lead_id, Spent())
            missions.append(_mission(root, team, own, concerns[team[0].tree_id], kept, since))
            missions[-1].best_of = best_of.row(by_id[team[0].tree_id], team[0])
        needs += _needs(team, kept, blocked.get(team[0].tree_id), is_recent=is_recent)
    needs = [need for need in needs if not (need.kind == "delivery" and need.ids[0] in stalled)]
    needs += stalled.values()
    needs = _with_one_restart(needs, teams) + wait_needs(agents) + [*map(_target_need, failing.values())]
    return Report(
        since=round(since, 3),
        needs_you=sorted(needs, key=lambda need: get_args(NeedKind).index(need.kind)),
        missions=sorted(missions, key=lambda mission: mission.started),
        older_missions=count - len(missions),
        total=total_of(total),
    )


def total_of(spent: Spent) -> Total:
    return Total(
        cost_usd=spent.cost.usd,
        known_cost_usd=round(spent.cost.known, 8),
        reported_cost_usd=round(spent.reported, 8) or UNSET,
        silent_agents=spent.silent_agents or UNSET,
        unconfirmed_cost_usd=round(spent.unconfirmed, 8),
        tokens=spent.tokens,
        calls=spent.calls,
        unpriced_calls=spent.unpriced_calls,
    )


def wait_needs(agents: Iterable[Agent]) -> list[Need]:
    """One for each cause, with the missions that it holds."""
    causes = defaultdict[tuple[str, str], list[Agent]](list)
    for agent in agents:
        if agent.live and (wait := agent.waits_for) and wait.reason != RESERVATION:  # that takes seconds
            causes[wait.reason, "" if wait.reason == DAY_CAP else wait.message].append(agent)
    needs = []
    for (reason, _), held in causes.items():
        waits = [agent.waits_for for agent in held if agent.waits_for]
        leads = list(dict.fromkeys(agent.lead_id for agent in held))
        who = f"{leads[0]} waits" if len(leads) == 1 else f"{len(leads)} missions wait"
        since = format_since(min(wait.since for wait in waits), time.time())
        message = f"{who} {since}: {waits[-1].message}"
        needs.append(
            Need("wait", leads, reason, message, RAISE_DAILY_CAP if reason == DAY_CAP else "hall ps")
        )
    return needs


def notification_needs(store: Reader, since: float, *, has_hall: bool) -> list[Need]:
    """One for each cause of a notification's failure."""
    causes = defaultdict[tuple[str, str], list[notices.Notice]](list)
    for notice in store.open_records(notices.OWNER, notices.Notice):
        if notice.time < since:
            continue
        for failure in notice.failures:
            causes[failure, "hall explain"].append(notice)
        is_stuck = not has_hall or notice.time < time.time() - _SENDING_SECONDS
        if is_stuck and not notice.failures and notice.kind != "check":
            cut_off = "the Hall ended before every target had answered", "hall ps --all"
            unsent = "the Hall ended or had no URL; with `notify` in the config, its next start sends them"
            causes[cut_off if notice.taken else (unsent, "hall start")].append(notice)
    needs = []
    for (cause, command), missed in causes.items():
        count = sum(notice.kind != "check" for notice in missed)
        message = f"{counted(count, 'notification')} may be missing: {cause}" if count else cause
        needs.append(
            Need("notification", list(dict.fromkeys(n.agent for n in missed)), None, message, command)
        )
    return needs


def warn_of_failed_notifications(root: Path, since: float) -> None:
    with suppress(RaiderError), read_store(root) as store:  # the run's own result matters more
        for need in notification_needs(store, since, has_hall=is_locked(root)):
            warn(need.message)


def _mission(
    root: Path, team: list[Agent], spent: Spent, concerns: list[Concern], kept: set[str], since: float
) -> Mission:
    lead, ids = team[0], {agent.id for agent in team}
    outcome = lead.outcome
    branches = {agent.id: agent.branch for agent in team if agent.branch}
    landed = [lead.own_branch] if lead.delivery else branches.values()  # its team merges onto the run branch
    files = (short_path(os.path.normpath(root / path), root) for agent in team for path in agent.edited)
    return Mission(
        id=lead.id,
        name=lead.name,
        task=lead.description,
        status=lead.state,
        reason=outcome.reason if outcome else None,
        error=outcome.error if outcome else None,
        response=outcome.response if outcome else None,
        waits_for=next((agent.waits_for for agent in team if agent.live and agent.waits_for), None),
        started=round(lead.started, 3),
        last_activity=round(max(agent.last_activity for agent in team), 3),
        **spent.cost.fields(),
        earlier_cost_usd=max(0.0, round(sum(agent.spend.cost.known for agent in team) - spent.cost.known, 8)),
        denied=reports.denied(team, min(since, lead.started)),
        concerns=[
            c
            for c in concerns
            if c.agent_id in ids and c.kind != "target_check"  # that is a need, and no fault of a mission
            if (c.kind, c.agent_id) != ("agent_failed", lead.id)
        ],
        changes=Changes(
            commits=[commit for branch in landed for commit in branch.merged_commits[::-1]],
            branches=[branch_of(branch.name) for id, branch in branches.items() if id in kept],
            files=list(dict.fromkeys(files)),
        ),
        delivery=lead.delivery_row,
        goal=lead.goal_row,
    )


def _target_need(tree: Tree) -> Need:
    check = tree.target_check
    assert check is not None
    verdict = "fails the merge check" if check.status == "failed" else "could not be checked"
    message = f"{check.target} {verdict}, at {check.commit[:10]}: {team_text.excerpt(check.detail)}"
    return Need("target", [], check.status, message, fix_target(check.target))


def _with_one_restart(needs: list[Need], teams: dict[str, list[Agent]]) -> list[Need]:
    """One command resumes all the detached missions that the Hall's exit has interrupted."""
    paused = [
        need for need in needs if need.reason in notices.HALL_EXITS and not teams[need.ids[0]][0].attached
    ]
    if len(paused) < 2:
        return needs
    message = f"{len(paused)} missions are {paused[0].message}"
    restart = Need("interruption", [need.ids[0] for need in paused], paused[0].reason, message, "hall start")
    return [restart, *(need for need in needs if need not in paused)]


def _needs(
    team: list[Agent], kept: set[str], failing_target: str | None, *, is_recent: bool
) -> Iterator[Need]:
    """Of an older mission, only what is still open: its work, or an interruption of detached work."""
    lead = team[0]
    for agent in team:
        if (request := agent.request) and request.verdict:
            message = f"{agent.name} needs approval: {request.tool} {request.subject}"
            yield Need("approval", [agent.id], None, message, f"hall approve {agent.id}")
        elif request:
            message = f"{agent.name} asks: {request.subject}"
            yield Need("question", [agent.id], None, message, f"hall attach {lead.id}")
        if agent.id in kept and not (agent.delivery or lead.live) and lead.state != "interrupted":
            branch = agent.own_branch
            state = branch.keep_reason or counted(branch.commits, "unmerged commit")
            why = branch.failure.reason if branch.failure else agent.description
            state += f", but {failing_target} must pass the check first" * bool(failing_target)
            yield Need(
                "branch", [agent.id], None, f"{agent.name} has {state}: {why}", f"hall merge {agent.id}"
            )
    if (outcome := lead.outcome) is None or lead.live:
        return
    if need := _delivery_need(lead, kept, is_recent=is_recent):
        yield need
    denied = [call for call in lead.denied if call.time >= lead.started]
    steps = next_steps(
        lead.id,
        outcome,
        lead.session,
        wrapped_up=lead.wrapped_up,
        is_workflow=lead.is_workflow,
        denied=denied,
    )
    command = first_step(steps, lead.id, outcome)
    is_open = lead.state == "interrupted" and not lead.attached
    is_told = need and outcome.reason in DELIVERY_FAILURES
    if (
        lead.state in ("failed", "interrupted")
        and (is_recent or is_open)
        and not (is_told or _is_settled(lead))
    ):
        message = f"{describe_end(lead.state, outcome.reason)}: {outcome.error}"
        kind: NeedKind = "failure" if lead.state == "failed" else "interruption"
        yield Need(kind, [lead.id], outcome.reason, message, command)
    if lead.wrapped_up and is_recent and lead.state == "completed":
        yield Need("wrap-up", [lead.id], lead.wrapped_up, describe_wrap_up(lead.wrapped_up), command)


def _is_settled(lead: Agent) -> bool:
    """Whether only the run's work had failed, and the user has merged or discarded that since."""
    if not (lead.outcome and lead.outcome.reason in (GOAL_UNMET, *DELIVERY_FAILURES)):
        return False
    if lead.delivery:
        return lead.delivery.is_finished and lead.delivery.state != "empty"
    return lead.branch is not None and lead.branch.state == "merged"


def _delivery_need(lead: Agent, kept: set[str], *, is_recent: bool) -> Need | None:
    """Only a daemon learns that a pull request has ended, so an older one is left out."""
    if (delivery := lead.delivery_row) is None:
        return None
    if not (lead.id in kept or (delivery.state == "opened" and is_recent)):
        return None
    about = "; ".join(filter(None, [delivery.url, delivery.error if delivery.state == "failed" else ""]))
    message = f"{delivery_summary(delivery)}: {about or first_line(lead.description)}"
    return Need("delivery", [lead.id], delivery.state, message, delivery_steps(lead.id, delivery)["review"])


def _round_need(store: Reader, lead: Agent) -> Need | None:
    """For a watched pull request that needs more work than `max_fix_rounds` allows."""
    assert lead.delivery is not None
    watch = store.open_record(WATCHES, watch_id(lead.id, lead.delivery.number), Watch)
    if lead.live or not (watch and watch.is_out_of_rounds):
        return None
    rounds = counted(watch.rounds, "round")
    message = f"{lead.delivery.url} needs more work, but max_fix_rounds is used up ({rounds})"
    return Need("delivery", [lead.id], "out_of_rounds", message, f"hall send {lead.id} TEXT")
