"""The words of a notification."""

from hall.core.concerns import MERGE_FAILED, describe_wrap_up
from hall.protocol.notices import Notice
from hall.views.delivery import delivery_label, delivery_lines
from hall.views.goal import goal_label, goal_line
from hall.views.next_steps import RAISE_DAILY_CAP, first_step, fix_target, next_steps
from hall.views.text import counted, describe_cost, one_line, printable
from raider_worker.protocol.cost import Cost

UNCOUNTED = "A raider-worker that ran without a Hall is not counted."


def first_line(task: str) -> str:
    return task.strip().partition("\n")[0]


def describe_end(status: str, reason: str | None) -> str:
    return f"{status} ({reason})" if reason else status


def notice_text(notice: Notice, workspace: str) -> tuple[str, str, str]:
    """Returns the title, the body and the level. Titles are not escaped, so they have only our words."""
    agent, text = notice.agent, printable(notice.text)
    about = one_line(f"{notice.name} in {workspace}: {first_line(notice.task)}")
    if notice.kind == "cap":
        waits = f"Missions in {one_line(workspace)} wait: {text}"
        advice = f"They go on by themselves, or now if you {RAISE_DAILY_CAP}. `hall report` lists them."
        return "Raider Hall: the daily cap is reached", f"{waits}\n{advice}", "warning"
    if notice.kind == "outage":
        waits = f"Missions in {one_line(workspace)} wait, and go on by themselves once the model answers."
        return (
            "Raider Hall: a model is unavailable",
            f"{waits} `hall report` lists them.\n\n{text}",
            "warning",
        )
    if notice.kind == "approval":
        answer = f"Next: hall approve {agent}, or hall deny {agent}"
        return f"Raider Hall: {agent} needs approval", f"{about}\n{answer}\n\n{text}", "warning"
    if (outcome := notice.outcome) is None:
        return (
            f"Raider Hall: {agent} has a question",
            f"{about}\nAnswer at its terminal.\n\n{text}",
            "warning",
        )
    facts = [
        describe_cost(Cost.of(notice)),
        *[f"{counted(notice.denied, 'call')} refused"] * bool(notice.denied),
    ]
    lines = [about, ", ".join([describe_end(outcome.status, outcome.reason), *facts])]
    status: str = outcome.status
    steps = next_steps(agent, outcome, notice.session, wrapped_up=notice.wrapped_up, delivery=notice.delivery)
    command = first_step(steps, agent, outcome)
    if notice.goal:
        lines.append(f"Goal: {goal_line(notice.goal)}")
    if notice.delivery:
        lines += delivery_lines(notice.delivery)
    if notice.wrapped_up:
        lines.append(f"Note: {describe_wrap_up(notice.wrapped_up)}")
        status = "wrapped up early" if status == "completed" else status
    if target := one_line(notice.failing_target):
        lines.append(f"Note: {target} already fails the merge check")
    if notice.unmerged:
        lines.append(f"Not merged: the work of {one_line(', '.join(notice.unmerged), 200)}")
        if not steps and (status == "completed" or outcome.reason == MERGE_FAILED):
            author = notice.unmerged[0]
            command = fix_target(target, author) if target else f"hall merge {author}"
    later = (f"To {purpose}: {other}" for purpose, other in steps.items() if other != command)
    # Ours comes first, because a service with a limit on length cuts the end.
    lines += [f"Next: {command}", *later, "", printable(outcome.error or outcome.response or "")]
    level = {"completed": "success", "failed": "failure"}.get(status, "warning")
    if notice.goal:
        status += f", {goal_label(notice.goal)}"
    if notice.delivery:
        status += f", {delivery_label(notice.delivery)}"
        level = "warning" if level == "success" and notice.delivery.state == "empty" else level
    return f"Raider Hall: {agent} {status}", "\n".join(lines).strip(), level
