"""Resolves an agent definition into a role: the model, tools and briefing for one spawn."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from briefing import AgentDefinition, Catalogue, nearest
from raider_worker.prompt.frontmatter_hooks import agent_hooks
from raider_worker.prompt.restricted_files import read_rule_check
from raider_worker.prompt.runner_choice import choose_runner, model_for, outside_model, trust_error
from raider_worker.prompt.tool_choice import choose_tools
from raider_worker.prompt.workflows import trusted_sources, workflow_path
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import ConfigError, RunError
from raider_worker.protocol.model import Endpoint
from raider_worker.protocol.policy import read_mode, strictest
from raider_worker.protocol.providers import PROVIDERS, TIERS, pick_model, preferred_model
from raider_worker.protocol.role import ProjectContext, Role
from raider_worker.protocol.runners import OWN_RUNNER, WORKFLOW_RUNNER, is_outside
from raider_worker.protocol.settings import Settings


def load_catalogue(root: Path, settings: Settings | None = None) -> Catalogue:
    if settings is None:
        return Catalogue.load(root, Path.home(), workflows=True)
    return Catalogue.load(
        root,
        Path.home(),
        skill_dirs=settings.skill_dirs,
        extra_roots=settings.pack_dirs,
        skill_globs=settings.skill_globs,
        check_file=read_rule_check(root, settings.policy),
        workflows=True,
    )


def resolve_role(
    definition: AgentDefinition | None,
    catalogue: Catalogue,
    settings: Settings,
    warn: Callable[[str], None],
    *,
    parent: Role | None = None,
    runner: str | None = None,
    engine: str | None = None,
    model: str | None = None,
    project: ProjectContext | None = None,
) -> Role:
    """`runner`, `engine` and `model` override the definition's. Anything unset is inherited from `parent`."""
    asked = (engine if parent else None) or (definition.engine if definition else None)
    usual = parent.working_runner if parent else settings.runner
    chosen = choose_runner(runner, definition, asked, usual, settings)
    is_its_choice = not runner and chosen not in (OWN_RUNNER, usual)
    if is_its_choice and definition and (error := trust_error(definition, catalogue.project, settings)):
        raise error
    peer = parent if parent and chosen == usual else None  # a model means something only to its own runner
    if is_outside(chosen):
        role = _outside_role(chosen, definition, settings, model, peer, warn)
    else:
        role = _own_role(definition, settings, engine, model, peer, warn)
    project = project or (parent.project if parent else ProjectContext())
    role = replace(role, project=project, effort=parent.effort if parent else None)
    if definition:
        role = _apply_definition(role, definition, catalogue, warn)
        role = replace(role, hooks=agent_hooks(definition, catalogue, settings, warn))
        if definition.is_workflow and definition.file:
            path = workflow_path(definition.file, catalogue.project)
            role = replace(role, runner=WORKFLOW_RUNNER, steps_runner=role.runner, workflow=path)
            if not parent:  # a parent's settings may be older than the trust, so its child's worker decides
                trusted_sources(catalogue.project, path, settings.trusted)
        if definition.initial_prompt and not parent:
            role = replace(role, briefing=well_formed(f"{role.briefing}{definition.initial_prompt}\n\n"))
    mode = definition.permission_mode if definition else None
    return _limit_to_parent(parent, role, mode) if parent else role


def _outside_role(
    runner: str,
    definition: AgentDefinition | None,
    settings: Settings,
    model: str | None,
    parent: Role | None,
    warn: Callable[[str], None],
) -> Role:
    program = settings.runners[runner]
    if definition and not model:
        is_meant = (definition.runner or "").lower() == runner
        model = definition.model if is_meant else model_for(program, definition.model)
    if program.uses_key and program.engine not in settings.endpoints and not program.problem:
        raise ConfigError(f"the engine {program.engine} of the runner {runner} is not set up for this run")
    return Role(
        runner=runner,
        logs_in=not program.uses_key,
        engine=program.engine if program.engine in settings.endpoints else settings.engine,
        model=outside_model(runner, settings, model, parent.model if parent else "", warn),
    )


def _own_role(
    definition: AgentDefinition | None,
    settings: Settings,
    engine: str | None,
    model: str | None,
    parent: Role | None,
    warn: Callable[[str], None],
) -> Role:
    wanted = engine or (definition.engine if definition else None)
    engine = (wanted or (parent.engine if parent else settings.engine)).lower()
    if settings.engine == "script":  # a scripted run stays offline, whatever its definitions ask for
        engine = "script"
    if engine not in settings.endpoints:
        if engine in PROVIDERS:
            raise ConfigError(f"the engine {engine} is not set up for this run")
        guess = nearest(engine, PROVIDERS)
        hint = f"did you mean {guess}?" if guess else f"use {', '.join(PROVIDERS)}"
        raise ConfigError(f"unknown engine '{engine}'; {hint}")
    wanted = model or _own_model(definition, engine)
    model, default = _choose_model(settings.endpoints[engine], wanted, parent, warn)
    if default and definition and definition.default_model:
        model = preferred_model(settings.endpoints[engine], definition.default_model, default)
    return Role(engine=engine, model=model, default_model=default)


def _choose_model(
    endpoint: Endpoint, wanted: str | None, parent: Role | None, warn: Callable[[str], None]
) -> tuple[str, str | None]:
    """The model, and the same again if it is only the engine's default."""
    inherited, is_named = None, endpoint.is_model_named
    if parent and parent.engine == endpoint.engine:
        default = None if parent.usual_model else parent.default_model  # a `/name` command has named one
        inherited, is_named = default or parent.model, default is None
    model = pick_model(endpoint, wanted, inherited, warn)
    return model, None if is_named or (wanted or "inherit").lower() != "inherit" else model


def _own_model(definition: AgentDefinition | None, engine: str) -> str | None:
    if definition is None or definition.model is None:
        return None
    is_moved = engine not in ("script", (definition.engine or engine).lower())
    is_moved |= is_outside((definition.runner or OWN_RUNNER).lower())
    return None if is_moved and definition.model.lower() not in TIERS else definition.model


def _apply_definition(
    role: Role, definition: AgentDefinition, catalogue: Catalogue, warn: Callable[[str], None]
) -> Role:
    briefing = catalogue.briefing(definition)
    if briefing.has_missing:
        raise RunError("refused", briefing.missing_note)
    if briefing.oversized:
        warn(briefing.size_note)
    for note in (*definition_warnings(definition), *map(str, catalogue.warnings_for(definition))):
        warn(note)
    return replace(
        role,
        agent=definition.name,
        prompt=well_formed(definition.prompt),
        briefing=well_formed(briefing.prompt("")),
        briefed_skills=tuple(briefing.skills),
        tools=choose_tools(definition.tools, definition.disallowed_tools)[0],
        max_turns=definition.max_turns,
        effort=definition.effort or role.effort,
        isolated=definition.isolation is not None,
        read_only_checkout=definition.read_only_checkout,
        resources=dict(definition.resources),
    )


def _limit_to_parent(parent: Role, role: Role, mode: str | None) -> Role:
    """Limits the role to its parent's tools and permissions. A lead's mode comes from the settings."""
    return replace(
        role,
        tools=role.tools.below(parent.tools),
        mode=strictest(parent.mode, read_mode(mode)) if mode else parent.mode,
        allow=parent.allow,
        read_only_checkout=role.read_only_checkout or parent.read_only_checkout,
    )


def definition_warnings(definition: AgentDefinition) -> list[str]:
    notes = choose_tools(definition.tools, definition.disallowed_tools)[1]
    return [f"agent '{definition.name}': {note}" for note in notes]
