"""Says what to type after a run, for the closing lines, `hall report` and notifications alike."""

import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from hall.core.concerns import DENIED, GOAL_UNMET
from hall.views.best_of import attempt_steps
from hall.views.text import one_line
from raider_worker.protocol import stream
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.rows import DeliveryRow, Denial

RAISE_DAILY_CAP = "raise limits.usd_per_day in .raider-hall.yml"
RESUME = "resume"

_RESUMABLE = (
    "timeout",
    "engine_error",
    "crash",
    "hang",
    "runner",
    "login",
    "plan_limit",
    "max_iterations",
    "invalid_output",
    "workflow",
    "workflow_error",
)
_LIMIT_FLAGS = {"budget_usd": " --budget NEW_TOTAL", "budget_tokens": " -o budget_tokens=NEW_TOTAL"}


def next_steps(
    agent_id: str,
    outcome: Outcome | stream.Ending,
    session: str | None,
    *,
    wrapped_up: str = "",
    delivery: DeliveryRow | None = None,
    has_changes: bool = False,
    is_stored: bool = True,
    is_workflow: bool = False,
    denied: Iterable[Denial] = (),
    root: Path | None = None,
    attach: bool = False,
) -> dict[str, str]:
    """Returns commands by their purpose, the most urgent first.

    An agent that never had a Hall is not stored, and resumes only by its session. With a `root`, the
    commands work from the current directory. `denied` are the agent's own calls, which a workflow repeats.
    """
    where = root_flag(root) if root else ""
    target = agent_id + where
    by_session = f"{'hall run' if is_stored else 'raider-worker'} --session {session}{where}"
    # An outcome that an earlier release stored does not name its limit.
    limit = (outcome.limit or "budget_usd") if outcome.reason == "budget" else wrapped_up
    steps = {}
    allow = _allow_flags(denied) if is_workflow else ""
    is_unfinished = outcome.status == "interrupted" or (is_workflow and outcome.status == "cancelled")
    if session and outcome.reason == DENIED and not allow:
        steps[RESUME] = f"{by_session} --allow RULE PROMPT"
    elif session and (limit or allow or is_unfinished or outcome.reason in _RESUMABLE):
        resume = f"hall resume {target}{' --attach' * attach}" if is_stored else f"{by_session} PROMPT"
        resume += _LIMIT_FLAGS.get(limit, "") + allow
        steps[RESUME] = f"{RAISE_DAILY_CAP}, then run `{resume}`" if limit == "usd_per_day" else resume
    if delivery:
        steps = {**steps, **delivery_steps(target, delivery), **steps}  # first in order, and not replaced
    elif has_changes:
        steps |= {"review": f"hall diff {target}", "undo": f"hall undo {target}"}
    if session and outcome.reason == GOAL_UNMET:
        steps["revise"] = f"hall send {target} TEXT"
    return steps


def _allow_flags(denied: Iterable[Denial]) -> str:
    rules = dict.fromkeys(call.suggested_rule for call in denied if call.by != "user")
    return "".join(f" --allow {shlex.quote(rule)}" for rule in rules if rule and one_line(rule) == rule)


def steps_after(
    document: stream.RunFinished, root: Path | None, *, is_stored: bool = True, attach: bool = False
) -> dict[str, str]:
    steps = next_steps(
        document.agent_id,
        document,
        document.session["id"] if document.session else None,
        delivery=document.delivery or None,
        has_changes=bool(document.edited)
        or any(a.worktree.merged_commits for a in document.agents if a.worktree),
        is_stored=is_stored,
        is_workflow=any(a.id == document.agent_id and a.runner == "workflow" for a in document.agents),
        denied=[call for call in document.denied if call.agent_id == document.agent_id],
        root=root,
        attach=attach,
    )
    if document.reason == GOAL_UNMET and document.goal and document.session and not document.best_of:
        session = document.session["id"] + (root_flag(root) if root else "")
        mode = f" --deliver {document.delivery.mode}" if document.delivery else ""
        program = "hall run" if is_stored else "raider-worker"
        steps["change the goal"] = f"{program} --session {session}{mode} --until COMMAND TEXT"
    if document.best_of and document.delivery:
        where = root_flag(root) if root else ""
        steps |= attempt_steps(document.agent_id, document.best_of, document.delivery, where)
    return steps


def delivery_steps(target: str, delivery: DeliveryRow) -> dict[str, str]:
    steps = {
        "review": f"hall diff {target}",
        "merge": f"hall merge {target}",
        RESUME: f"hall resume {target}",
        "revise": f"hall send {target} TEXT",
        "discard": f"hall reject {target}",
        "undo": f"hall undo {target}",
    }
    match delivery.state:
        case "failed" if delivery.url:  # the forge is where a pull request is discarded
            purposes = f"review {RESUME} revise"
        case "held" | "failed" if delivery.check == "failed":
            purposes = "review revise discard"
        case "failed" if delivery.mode == "pr":
            purposes = f"review {RESUME} revise discard"
        case "held" | "failed":
            purposes = "review merge revise discard"
        case "opened":
            purposes = "review revise"
        case "merged":
            purposes = "review" if delivery.url else "review undo"
        case _:
            purposes = ""
    return {purpose: steps[purpose] for purpose in purposes.split()}


def first_step(steps: Mapping[str, str], agent_id: str, outcome: Outcome) -> str:
    """For a place that has room for one command, and always shows one."""
    reading = f"hall wait {agent_id}" if outcome.status == "completed" else f"hall logs {agent_id}"
    return next(iter(steps.values()), reading)


def fix_target(target: str, author: str = "ID") -> str:
    return f"fix {target} before `hall merge {author}`, or add `-o merge_check=COMMAND`"


def root_flag(root: Path) -> str:
    with suppress(OSError):  # the current directory may be gone
        if root.samefile("."):
            return ""
    return f" --root {shlex.quote(str(root))}"
