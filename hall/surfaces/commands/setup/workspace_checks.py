"""Checks a workspace for `hall doctor`. It only reads, and needs no model, key or Hall."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from briefing import AgentDefinition, Catalogue, Problem, ReadError, Skill, UnknownAgentError
from briefing.files import read_text
from briefing.frontmatter import parse
from hall.config.credentials import caller_of, resolve_credentials, runner_hint
from hall.config.entries import Config
from hall.config.errors import ConfigFileError
from hall.config.flags import Flags
from hall.config.hall_file.entries import Bot, IntakeRule, Job
from hall.config.hall_file.reader import FILE, HallConfig, read_hall_config
from hall.config.parsers.values import engine_name_error
from hall.config.resolve import Resolver
from hall.config.sources.agent_entries import definition_entries, raider_entries
from hall.protocol.caller import Caller
from hall.surfaces.commands.setup import config_checks
from hall.surfaces.commands.setup.claude_differences import claude_differences
from hall.surfaces.commands.setup.runner_checks import RunnerState, runner_problems, runner_states
from hall.surfaces.commands.setup.service_checks import service_problems
from hall.surfaces.commands.setup.workflow_checks import workflow_problems
from raider_worker.prompt.catalogue_listing import listing_problems
from raider_worker.prompt.frontmatter_hooks import hook_problems
from raider_worker.prompt.packs.bundled_agents import pack_for_agent
from raider_worker.prompt.packs.selection import PackChoice, Packs, PackState
from raider_worker.prompt.restricted_files import read_rule_check
from raider_worker.prompt.roles import definition_warnings
from raider_worker.prompt.trust import is_trusted
from raider_worker.protocol.errors import ConfigError
from raider_worker.protocol.providers import PROVIDERS, pick_model
from raider_worker.protocol.runners import OWN_RUNNER, is_outside
from raider_worker.protocol.settings import Raider, Settings


@dataclass(frozen=True)
class EngineState:
    """The engine of a run that names none. Flags can change all of it."""

    name: str
    model: str | None
    key_variable: str | None
    key_set: bool
    key_source: str | None  # the config layer that has its key
    error: str | None  # why its base URL is invalid


@dataclass(frozen=True)
class WorkspaceReport:
    engine: EngineState
    runners: list[RunnerState]
    agents: list[AgentDefinition]
    workflows: list[AgentDefinition]
    skills: list[Skill]
    raiders: dict[str, Raider]
    jobs: tuple[Job, ...]
    bots: tuple[Bot, ...]
    intake: tuple[IntakeRule, ...]
    packs: list[PackState]  # those that are on
    plugins: list[str]
    problems: list[Problem]  # those that refuse a spawn first

    @property
    def ok(self) -> bool:
        return not any(problem.refuses_spawn for problem in self.problems)


def check_workspace(root: Path, skill_dirs: Sequence[Path], variables: Mapping[str, str]) -> WorkspaceReport:
    folders = [folder for folder in skill_dirs if os.path.isdir(folder)]
    problems = [
        Problem(folder, None, "--skills: no such folder", refuses_spawn=True)
        for folder in skill_dirs
        if folder not in folders
    ]
    flags = Flags({"skills": tuple(map(str, folders))})
    resolver = config_checks.check_config(root, flags, variables, problems)
    sources = config_checks.check_sources(resolver, "dir", problems)
    packs = config_checks.check_packs(resolver, problems)
    config_checks.check_plugins(resolver, problems)
    catalogue = _catalogue(resolver, packs, sources)
    config_checks.check_lead(resolver, catalogue, problems)
    config_checks.check_models(resolver, catalogue, problems)
    policy = config_checks.check_settings(resolver, packs, catalogue, problems)
    config_checks.check_project_context(resolver, catalogue, policy, problems)
    problems += claude_differences(resolver, catalogue, policy)
    problems += [*catalogue.check(), *listing_problems(catalogue), *hook_problems(catalogue)]
    for definition in catalogue.agents.values():
        problems += _definition_problems(definition)
        if definition.is_workflow and definition.file:
            trusted, check_type = resolver.config.record.trusted, partial(agent_error, catalogue=catalogue)
            problems += workflow_problems(root, definition.file, trusted, check_type)
    try:
        config = read_hall_config(root)
    except ConfigFileError as error:
        config = HallConfig()
        problems.append(error.problem)
    problems += [*config.warnings, *_raider_problems(resolver, config, catalogue, sources)]
    problems += _untrusted(resolver.config, config, catalogue)
    caller = caller_of(resolver.config, "not fetched" if resolver.key_command() else None)
    runners = {}
    try:
        settings = resolver.settings(lambda _: None)
    except ConfigError as error:
        problems.append(Problem(resolver.config.file or root, None, f"a run cannot start: {error}"))
    else:
        runners = {one.name: one for one in runner_states(settings, caller, resolver.variables.get("PATH"))}
        problems += _missing_keys(root, settings, caller, config, catalogue)
    problems += runner_problems(resolver, config, catalogue, runners)
    problems += service_problems(root, config, catalogue, variables)
    definitions = sorted(catalogue.agents.values(), key=lambda agent: agent.name.casefold())
    return WorkspaceReport(
        engine=_engine_state(resolver),
        runners=[*runners.values()],
        agents=[one for one in definitions if not one.is_workflow],
        workflows=[one for one in definitions if one.is_workflow],
        skills=sorted(catalogue.skills.values(), key=lambda skill: skill.name.casefold()),
        raiders=config.raiders,
        jobs=config.jobs,
        bots=config.bots,
        intake=config.intake,
        packs=[pack for pack in packs.report if pack.on],
        plugins=[spec.name for spec in resolver.plugins()],
        problems=sorted(
            dict.fromkeys(problems), key=lambda found: (not found.refuses_spawn, found.file, found.line or 0)
        ),
    )


def workspace_catalogue(root: Path) -> Catalogue:
    """Loads the agent definitions available to a raider that has no packs of its own."""
    resolver = config_checks.check_config(root, Flags(), os.environ, [])
    return _catalogue(resolver, config_checks.check_packs(resolver, []))


def _catalogue(resolver: Resolver, packs: Packs, skill_dirs: Sequence[str] = ()) -> Catalogue:
    return Catalogue.load(
        resolver.config.root,
        Path.home(),
        skill_dirs=skill_dirs,
        extra_roots=[pack.dir for pack in packs.active],
        skill_globs=resolver.skill_globs(),
        check_file=read_rule_check(resolver.config.root, resolver.restrictions()),
        workflows=True,
    )


def agent_error(agent: str | None, catalogue: Catalogue) -> str | None:
    try:
        if agent is not None and not pack_for_agent(agent, catalogue):
            catalogue.agent(agent)
    except UnknownAgentError as error:
        return str(error).partition(" Known agent types:")[0]  # there may be hundreds
    return None


def same_named_agent(raider: str, catalogue: Catalogue) -> str | None:
    """The definition that `hall spawn` would take for this name if there were no such raider."""
    return next((name for name in (raider, raider.removeprefix("1")) if name in catalogue.agents), None)


def _definition_problems(definition: AgentDefinition) -> Iterator[Problem]:
    reason, notes = engine_name_error(definition.engine), definition_warnings(definition)
    if definition.file is None or not (reason or notes):
        return
    try:
        lines = parse(read_text(definition.file)).lines
    except ReadError:  # it has changed since the catalogue read it
        lines = {}
    if reason:
        message = f"agent '{definition.name}': {reason}"
        yield Problem(definition.file, lines.get("engine"), message, refuses_spawn=True)
    for note in notes:
        yield Problem(definition.file, lines.get(_key_behind(note, definition)), note)


def _key_behind(note: str, definition: AgentDefinition) -> str:
    without = {
        "tools": replace(definition, tools=None),
        "disallowedTools": replace(definition, disallowed_tools=()),
    }
    return next((key for key, rest in without.items() if note not in definition_warnings(rest)), "")


def _raider_problems(
    resolver: Resolver, config: HallConfig, usual: Catalogue, skill_dirs: Sequence[str]
) -> Iterator[Problem]:
    root = resolver.config.root
    file = root / FILE
    for name, raider in config.raiders.items():
        reasons, catalogue = {"engine": engine_name_error(raider.engine)}, usual
        if raider.all_packs:
            persona = [raider.persona] if raider.persona else []
            for key, names in (("persona", persona), ("packs", raider.packs)):
                reasons[key] = config_checks.pack_error(resolver, PackChoice(added=names))
            with suppress(ConfigError):
                packs = resolver.packs(resolver.pack_choice(raider.all_packs))
                catalogue = _catalogue(resolver, packs, skill_dirs)
        reasons["agent"] = agent_error(raider.agent, catalogue)
        for key, reason in reasons.items():
            if reason:
                yield Problem(file, config.lines[name, key], f"raider '{name}': {reason}", refuses_spawn=True)
        if raider.agent is None and (hidden := same_named_agent(name, catalogue)):
            message = f"raider '{name}': it hides the agent of that name; add `agent: {hidden}` to use it"
            yield Problem(file, config.lines[name, "agent"], message)


def _untrusted(config: Config, hall: HallConfig, catalogue: Catalogue) -> Iterator[Problem]:
    """What definitions, raiders and skills lose for lack of trust."""
    entries = [entry for agent in catalogue.agents.values() for entry in definition_entries(config, agent)]
    entries += [entry for name, one in hall.raiders.items() for entry in raider_entries(config, name, one)]
    yield from (config_checks.untrusted_problem(entry, config.root) for entry in entries if entry.withheld)
    trusted = frozenset(config.record.trusted)
    for skill in catalogue.skills.values():
        if not is_trusted(skill, config.root, trusted):
            yield Problem(skill.file, None, "what it allows or runs is left out until you run `hall trust`")


def _missing_keys(
    root: Path, settings: Settings, caller: Caller, config: HallConfig, catalogue: Catalogue
) -> Iterator[Problem]:
    """Warnings, since a run may be given its key by a flag or in another shell."""
    users: list[tuple[str, str | None, Path, int | None, str]]
    users = [(settings.engine, settings.runner, root, None, "a run")]
    users += [
        (raider.engine, raider.runner, root / FILE, config.lines[name, "engine"], f"raider '{name}'")
        for name, raider in config.raiders.items()
        if raider.engine
    ]
    agents = catalogue.agents.values()
    users += [(a.engine, a.runner, a.file, None, "the agent") for a in agents if a.engine and a.file]
    engine_errors = resolve_credentials(settings, caller, []).engine_errors
    hint = runner_hint(settings, caller, settings.engine)
    for engine, runner, file, line, user in users:
        if (cause := engine_errors.get(engine.lower())) and not is_outside((runner or OWN_RUNNER).lower()):
            yield Problem(file, line, f"{user} cannot start: {cause}{hint if file == root else ''}")


def _engine_state(resolver: Resolver) -> EngineState:
    provider = PROVIDERS[resolver.engine]
    model, reason = provider.model, None
    try:
        endpoint = resolver.endpoint(resolver.engine)
        model = endpoint.model and pick_model(endpoint, None, None)
    except ConfigError as error:
        reason = str(error)
    keys = [command] if (command := resolver.key_command()) else resolver.stack("api_key")
    source = keys[-1].source if keys and keys[-1].value else None
    key_set = bool(source or resolver.variables.get(provider.key_variable or "", "").strip())
    return EngineState(resolver.engine, model, provider.key_variable, key_set, source, reason)
