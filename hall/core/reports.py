"""Formats agents and trees for a parent's model and for machine output."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import asdict, replace

from hall.core import best_of, concerns, team_text
from hall.core.agent_states import LIVE, State
from hall.core.records import Agent, Tree
from hall.protocol.accounting import Spend
from raider_worker.protocol import rows, stream
from raider_worker.protocol.approvals import Request
from raider_worker.protocol.cost import Cost
from raider_worker.protocol.mail import Mail, extend_result, notification
from raider_worker.protocol.stream import JsonObject
from raider_worker.protocol.tool_calls import Result

_MAX_LISTED_DENIALS = 10


def foreground_result(agent: Agent, freed: Sequence[str]) -> Result:
    """The result of the call that started a foreground run."""
    report = _report(agent, freed) + _note(team_text.work_location(agent))
    if agent.state != "completed":
        report = f"{_summary(agent)}\n\n{report}"
    text = f"{report.rstrip()}\n\nagentId: {agent.id}\n<usage>{_usage(agent)}</usage>"
    return Result(text, is_error=agent.state != "completed")


def step_result(agent: Agent) -> Result:
    """The same for a workflow. The details are `finished`, `run` and the fields of an `AgentResult`."""
    outcome, branch = agent.outcome, team_text.worktree_row(agent)
    assert outcome is not None
    details: JsonObject = {
        "finished": outcome.status == "completed",
        "run": agent.run,
        "id": agent.id,
        "name": agent.name,
        "status": outcome.status,
        "reason": outcome.reason or "",
        "error": outcome.error or "",
        "cost_usd": Cost.total(each.spend.cost for each in agent.subtree).usd,
        "branch": branch.branch if branch else "",
        "worktree": branch.path if branch else "",
    }
    if outcome.structured_output is not msgspec.UNSET:
        details["output"] = outcome.structured_output
    text = agent.last_text if outcome.response is None else outcome.response
    return Result(text, is_error=outcome.status != "completed", details=details)


def background_notification(agent: Agent, freed: Sequence[str]) -> str:
    """The report of a background run. `current_mail` adds the facts that can change before it is read."""
    status = "killed" if agent.state == "cancelled" else agent.state
    summary, report = _summary(agent), _report(agent, freed)
    return notification(agent.id, agent.call_id, status, summary, report, _usage(agent))


def current_mail(agent: Agent) -> list[Mail]:
    """The agent's unread mail with up-to-date facts, since a merge may have finished meanwhile."""
    unread = (record.mail for record in agent.inbox.values())
    return [replace(mail, text=_current_text(agent, mail)) for mail in unread]


def agent_started(agent: Agent, *, resumed: bool) -> stream.AgentStarted:
    assert agent.parent_id is not None
    return stream.AgentStarted(
        *_identity(agent),
        agent.parent_id,
        agent.engine,
        agent.model,
        agent.description,
        agent.background,
        resumed,
        runner=agent.runner,
        group=agent.group,
    )


def agent_finished(agent: Agent) -> stream.AgentFinished:
    outcome = agent.outcome
    assert outcome is not None
    return stream.AgentFinished(
        *_identity(agent), agent.state, outcome.reason, outcome.error, _elapsed(agent), agent.group
    )


def request_fields(request: Request) -> JsonObject:
    fields: JsonObject = {
        "request": request.id,
        "call": request.call,
        "tool": request.tool,
        "subject": request.subject,
        "detail": request.detail,
    }
    if (verdict := request.verdict) is None:
        return fields | {"options": request.options}
    return fields | {
        "tool_source": request.tool_source,
        "mode": request.mode,
        "reason": verdict.reason,
        "rule": verdict.rule and verdict.rule.text,
        "source": verdict.rule and verdict.rule.source,
        "suggested_rule": ", ".join(verdict.suggested) or None,
        "suggested_rules": verdict.suggested,
    }


def agent_row(agent: Agent, now: float) -> rows.AgentRow:
    return rows.AgentRow(
        id=agent.id,
        name=agent.name,
        agent=agent.definition,
        parent=agent.parent_id,
        state=agent.state,
        reason=agent.outcome.reason if agent.outcome else None,
        error=agent.outcome.error if agent.outcome else None,
        pid=agent.pid,
        node=agent.node if agent.pid else None,
        session=agent.session,
        engine=agent.engine,
        model="" if agent.is_workflow else agent.model_in_use,
        description=agent.description,
        background=agent.background,
        tokens=agent.spend.usage.tokens,
        **agent.spend.cost.fields(),
        tool=agent.tool,
        request=rows.RequestRow(**request_fields(agent.request)) if agent.request else None,
        worktree=team_text.worktree_row(agent),
        delivery=agent.delivery_row,
        goal=agent.goal_row,
        runner=agent.runner,
        group=agent.group,
        denied_calls=len(agent.denied),
        waits_for=agent.waits_for,
        fallback=agent.fallback,
        last_activity=round(agent.last_activity, 3),
        elapsed=round(max(now - agent.started, 0), 3) if agent.live else _elapsed(agent),
    )


def run_finished(agent: Agent) -> stream.RunFinished:
    """The result of the agent's last run. The caller adds `session`, because the core knows no paths."""
    assert agent.outcome is not None
    tree = agent.tree
    # Only the first lead reports the whole tree. If each mission did, N missions would cost N squared.
    is_whole = agent.lead is tree.first_lead
    agents = [*tree.agents.values()] if is_whole else agent.lead.subtree
    tasks = tree.board.tasks.values() if is_whole else tree.board.by_lead[agent.lead_id]
    return stream.RunFinished(
        **msgspec.to_builtins(agent.outcome),
        partial=None if agent.state == "completed" else agent.last_text,
        elapsed=_elapsed(agent),
        session=None,
        metrics=metrics(tree.spend, tree.runs, _elapsed(agent)),
        agents=[agent_row(each, agent.last_activity) for each in dict.fromkeys([agent, *agents])],
        tasks=[team_text.task_row(tree, task) for task in sorted(tasks, key=lambda task: int(task.id))],
        denied=denied(agents, agent.started),
        delivery=agent.delivery_row,
        goal=agent.goal_row,
        best_of=best_of.row(tree, agent) or msgspec.UNSET,
        edited=[*dict.fromkeys(path for each in agents for path in each.edited)],
        target_check=tree.target_check and replace(tree.target_check),
        concerns=concerns.of_tree(tree, agents),
        context=agent.context or msgspec.UNSET,
    )


def denied(agents: Iterable[Agent], since: float) -> list[rows.DeniedCall]:
    return [rows.DeniedCall(a.id, a.name, **asdict(denial)) for a in agents for denial in _denials(a, since)]


def metrics(spend: Spend, runs: int, seconds: float) -> rows.Metrics:
    usage = rows.TotalUsage(**asdict(spend.usage), calls=spend.calls, models=[*spend.models])
    return rows.Metrics(
        runs=runs,
        iterations=spend.calls,
        tool_calls=spend.tool_calls,
        time_ms=round(seconds * 1000),
        usage=usage,
        **spend.cost.fields(),
    )


def team_status(tree: Tree, counts: Mapping[State, int]) -> JsonObject:
    """The result of `hall_status`. Other trees show only in the counts."""
    limits = tree.settings.limits
    return {
        "hall": {state: counts[state] for state in LIVE},
        "team": {
            "tokens": tree.spend.usage.tokens,
            "budget_tokens": limits.budget_tokens,
            **tree.spend.cost.as_json(),
            "budget_usd": limits.budget_usd,
            "agents_left": max(limits.max_agents - tree.spawned, 0),
        },
        "agents": [
            {"id": a.id, "name": a.name, "parent": a.parent_id, "state": a.state, "tool": a.tool}
            | {"tokens": a.spend.usage.tokens, **a.spend.cost.as_json()}
            | ({"worktree": a.branch.state} if a.branch else {})
            | ({"merge": a.branch.failure.status} if a.branch and a.branch.failure else {})
            for a in tree.agents.values()
        ],
    }


def _identity(agent: Agent) -> tuple[str, str | None, str, str | None]:
    return agent.call_key.partition(":")[0], agent.definition, agent.name, agent.session


def _summary(agent: Agent) -> str:
    assert agent.outcome is not None
    who = f'Agent {agent.name} ("{agent.description}")'
    if agent.state == "completed":
        return f"{who} completed"
    return f"{who} {team_text.describe_outcome(agent.outcome)}"


def _denials(agent: Agent, since: float) -> list[rows.Denial]:
    return [denial for denial in agent.denied if denial.time >= since]


def _report(agent: Agent, freed: Sequence[str]) -> str:
    """Adds denied calls and unfinished tasks, because a model may report success despite them."""
    denials = _denials(agent, agent.started)
    listed = denials[:_MAX_LISTED_DENIALS]
    lines = [f"- {denial.tool}: {' '.join(denial.subject.split())}" for denial in listed]
    note = [f"\nThe Hall adds: {len(denials)} of its calls were denied and did not run."] if denials else []
    left = f"it did not finish task {', '.join(freed)}, which went back to the board." if freed else ""
    return "\n".join([_final_text(agent), *note, *lines]) + _note(left)


def _note(text: str) -> str:
    return text and f"\n\nThe Hall adds: {text}"


def _current_text(reader: Agent, mail: Mail) -> str:
    tree = reader.tree
    source, _, run = mail.id.partition(":")
    if source == team_text.TARGET_CHECK and tree.target_check and tree.target_check.fixed:
        update = team_text.queue_message("A merge has passed that check since, so this is fixed.")
        return f"{mail.text}\n{update}"
    child = tree.agents.get(source) if mail.kind == "notification" else None
    if child is None or child.parent is not reader:
        return mail.text
    if run != str(child.run):
        return extend_result(mail.text, _note("it has run again since, so a newer report follows."))
    return extend_result(mail.text, _note(team_text.work_location(child)))


def _final_text(agent: Agent) -> str:
    assert agent.outcome is not None
    if agent.state == "completed":
        return agent.outcome.response or "(It gave no report.)"
    if agent.last_text:
        return f"Its last words, unfinished:\n{agent.last_text}"
    return "(It had said nothing yet.)"


def _usage(agent: Agent) -> str:
    spend = agent.spend
    milliseconds = round(_elapsed(agent) * 1000)
    return f"total_tokens: {spend.usage.tokens}, tool_uses: {spend.tool_calls}, duration_ms: {milliseconds}"


def _elapsed(agent: Agent) -> float:
    return round(max(agent.last_activity - agent.started, 0), 3)
