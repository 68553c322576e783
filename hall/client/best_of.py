"""Plans a `--best-of` run: the lead becomes a bundled workflow, and the run's agent becomes its attempts."""

import dataclasses
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

from msgspec.structs import replace

from hall.config.credentials import resolve_credentials
from hall.config.fallbacks import resolve_model, split_engine
from hall.config.flags import Flags
from hall.config.plan import RunPlan
from hall.gateway.model_checks import check_model
from hall.store.reader import read_store
from raider_worker.prompt.runner_choice import outside_model
from raider_worker.protocol.errors import ConfigError, UsageError
from raider_worker.protocol.providers import preferred_model
from raider_worker.protocol.role import ProjectContext, Role
from raider_worker.protocol.runners import WORKFLOW_RUNNER
from raider_worker.protocol.tool_names import ToolChoice
from raider_worker.system.bundled_files import SHARE

NAME = "best-of"
MAX_ATTEMPTS = 50

_JUDGE_TOOLS = ToolChoice(only=frozenset({"read_file", "grep", "glob"}))


def flags_for_planning(flags: Flags) -> Flags:
    """Checks the flags, and leaves one model of a list in them, since the config takes only one."""
    given = flags.given
    if (count := given.get("best_of")) is None:
        return flags
    names = _model_names(flags)
    if type(count) is not int or not 2 <= count <= MAX_ATTEMPTS:
        raise UsageError(f"--best-of takes a whole number from 2 to {MAX_ATTEMPTS}, not {count!r}")
    if given.get("session") is not None or given.get("continue_last") or not flags.journal:
        raise UsageError("--best-of starts a session for each attempt: leave out the session flags")
    if (given.get("deliver") or flags.options.get("deliver", "hold")).lower() in ("none", ""):
        raise UsageError("--best-of works on branches, so --deliver is hold (the default), merge or pr")
    if given.get("schema") is not None:
        raise UsageError("--best-of compares changes to files, and not answers: leave out --json-schema")
    if len(names) > count:
        raise UsageError(f"--model lists {len(names)} models, and --best-of has only {count} attempts")
    if not names:
        return flags
    models = [split_engine(name) for name in names]
    own = [model for engine, model in models if engine in (None, given.get("engine"))]
    if own or given.get("engine"):
        return flags.updated(model=own[0] if own else None)
    return flags.updated(engine=models[0][0], model=models[0][1])


def check_session(root: Path, session: str) -> None:
    with read_store(root) as store:
        if (lead := store.newest_of_session(session)) and lead.best_of:
            raise UsageError(f"{lead.label} is a --best-of run; continue it with `hall send {lead.id} TEXT`")


def with_best_of(plan: RunPlan, count: int, warn: Callable[[str], None]) -> RunPlan:
    settings, limits = plan.settings, plan.settings.limits
    if plan.spawn_target.slot:
        raise UsageError("a slot runs its missions in one session, so it cannot go with --best-of")
    if count >= limits.max_agents:
        raise UsageError(f"{count} attempts and a judge need more than the max_agents of {limits.max_agents}")
    if not (settings.until or settings.merge_check):
        warn("no check decides among the attempts, so the judge alone does; give one with --until COMMAND")
    # An attempt is one level down, and may go as deep as a lead would.
    limits = replace(limits, max_agent_depth=min(limits.max_agent_depth + 1, 64))
    settings = replace(settings, limits=limits, deliver=settings.deliver or "hold")
    return dataclasses.replace(plan, settings=settings)


def lead_role(role: Role, plan: RunPlan, flags: Flags) -> Role:
    """`role` is the one that the lead would have had, and `flags` are as the user gave them."""
    settings = plan.settings
    models = [_resolve(name, role, plan) for name in _model_names(flags)]
    named = replace(role, default_model=None, usual_model=None)
    variants = [replace(named, engine=engine, model=model) for engine, model in models]
    numbered = zip(range(1, (flags.given.get("best_of") or 0) + 1), cycle(variants or [role]))
    attempts = tuple(replace(each, attempt=number, isolated=True) for number, each in numbered)
    first = attempts[0]
    endpoint, default = settings.endpoints[first.engine], first.default_model
    judge = Role(
        agent="judge",
        runner=first.working_runner,
        logs_in=first.logs_in,
        engine=first.engine,
        model=preferred_model(endpoint, "sonnet", default) if default else first.model,
        tools=_JUDGE_TOOLS.below(replace(role.tools, only=None)),
        project=ProjectContext(instructions=role.project.instructions, bare=True),
    )
    if not judge.is_outside:
        check_model(replace(settings, engine=judge.engine), judge.model)
    return Role(
        agent=NAME,
        runner=WORKFLOW_RUNNER,
        steps_runner=first.working_runner,
        logs_in=first.logs_in,
        workflow=str(SHARE / "workflows" / f"{NAME}.py"),
        engine=first.engine,
        model=first.model,
        attempts=attempts,
        judge=judge,
    )


def _model_names(flags: Flags) -> list[str]:
    """Empty unless `--model` is a list. A single model means what it does in any run."""
    listed = flags.given.get("model") or ""
    names = [name.strip() for name in listed.split(",")] if "," in listed else []
    if not all(names):
        raise UsageError(f"--model has an empty entry: {listed!r}")
    return names


def _resolve(name: str, role: Role, plan: RunPlan) -> tuple[str, str]:
    settings = plan.settings
    if role.is_outside:
        return role.engine, outside_model(role.working_runner, settings, name, "", lambda _: None)
    named, wanted = split_engine(name)
    engine = named if named and settings.engine != "script" else settings.engine
    try:
        model = resolve_model(settings.endpoints.get(engine), wanted)
        resolve_credentials(settings, plan.caller, [engine])
        check_model(replace(settings, engine=engine), model)
    except ConfigError as error:
        raise ConfigError(f"the model {name} cannot be used: {error}") from None
    return engine, model
