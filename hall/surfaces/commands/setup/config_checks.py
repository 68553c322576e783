"""Checks config, packs and plugins. Each check adds to `problems` instead of raising."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from briefing import Catalogue, Problem
from hall.config.entries import Config, Entry
from hall.config.errors import ConfigFileError
from hall.config.fallbacks import resolve_fallbacks
from hall.config.flags import Flags
from hall.config.instructions import report_instructions
from hall.config.models import unused_on
from hall.config.permissions import with_permissions
from hall.config.preferences import configured_agent, style_text
from hall.config.resolve import Resolver
from hall.config.sources.loader import load_config
from hall.views.ignored import ignored_problems
from raider_worker.plugins.loading import find_plugins
from raider_worker.prompt.hook_scripts import script_problems
from raider_worker.prompt.packs.bundled_agents import pack_for_agent
from raider_worker.prompt.packs.selection import PackChoice, Packs
from raider_worker.prompt.project_context import read_project_context
from raider_worker.protocol.errors import ConfigError
from raider_worker.protocol.policy import Policy
from raider_worker.protocol.providers import pick_model


def check_config(root: Path, flags: Flags, variables: Mapping[str, str], problems: list[Problem]) -> Resolver:
    try:
        config = load_config(root, Path.home(), flags)
    except ConfigFileError as error:
        problems.append(error.problem)
        config = Config(root, flags)
    resolver = Resolver(config, variables)
    for entry in config.from_files:
        if entry.key == "hooks":
            problems += script_problems(entry.value, root)
        if entry.withheld:
            stops_runs = entry.key in ("url", "runner") or entry is resolver.untrusted_engine
            problems.append(replace(untrusted_problem(entry, root), refuses_spawn=stops_runs))
    return resolver


def untrusted_problem(entry: Entry, root: Path) -> Problem:
    return Problem(entry.file or root, entry.line, f"{entry.key} is left out until you run `hall trust`")


def check_lead(resolver: Resolver, catalogue: Catalogue, problems: list[Problem]) -> None:
    try:
        if not pack_for_agent(resolver.value("agent"), catalogue):
            configured_agent(resolver, catalogue)
    except ConfigFileError as error:
        problems.append(error.problem)


def check_models(resolver: Resolver, catalogue: Catalogue, problems: list[Problem]) -> None:
    """Names the models that `allowed_models` would replace, and the fallback models that are left out."""
    _check_fallbacks(resolver, problems)
    if not resolver.stack("allowed_models"):
        return
    wanted = [(entry.value, entry.file) for entry in resolver.stack("model")[-1:]]
    wanted += [(one.model, one.file) for one in catalogue.agents.values() if one.model and not one.engine]
    wanted += [(skill.model, skill.file) for skill in catalogue.skills.values() if skill.model]
    for model, file in wanted:
        notes: list[str] = []
        with suppress(ConfigError):  # another check reports it
            pick_model(resolver.endpoint(resolver.engine), model, None, notes.append)
        problems += [Problem(file, None, note) for note in notes if file and model.lower() != "inherit"]


def _check_fallbacks(resolver: Resolver, problems: list[Problem]) -> None:
    for entry in resolver.stack("fallback_models")[-1:]:
        notes: list[str] = []
        with suppress(ConfigError):  # another check reports it
            endpoints = resolver.settings(lambda _: None).endpoints
            resolve_fallbacks(entry.value, resolver.engine, endpoints, notes.append)
        problems += [Problem(entry.file, entry.line, note) for note in notes if entry.file]


def check_sources(resolver: Resolver, kind: str, problems: list[Problem]) -> tuple[str, ...]:
    def note(problem: Problem | str) -> None:
        if isinstance(problem, Problem):
            problems.append(problem)

    return resolver.skill_paths(kind, note)


def check_packs(resolver: Resolver, problems: list[Problem]) -> Packs:
    choice = resolver.pack_choice()
    parts = {
        "packs": PackChoice(configured=choice.configured),
        "detect": replace(choice, configured=None, no_detect=()),
        "no_detect": replace(choice, configured=None, rules={}),
    }
    try:
        packs = resolver.packs(choice)
    except ConfigError:
        reasons = {key: pack_error(resolver, part) for key, part in parts.items()}
        problems += [_problem_at(resolver, key, reason) for key, reason in reasons.items() if reason]
        packs = resolver.packs(PackChoice())
    problems += [*packs.skipped, *packs.warnings]
    return packs


def pack_error(resolver: Resolver, choice: PackChoice) -> str | None:
    try:
        resolver.packs(choice)
    except ConfigError as error:
        return str(error)
    return None


def check_plugins(resolver: Resolver, problems: list[Problem]) -> None:
    try:
        find_plugins(resolver.config.root, resolver.plugins())
    except ConfigError as error:
        problems.append(_problem_at(resolver, "plugins", str(error)))


def check_settings(resolver: Resolver, packs: Packs, catalogue: Catalogue, problems: list[Problem]) -> Policy:
    """Resolves the settings as a run does, and names all that they leave out."""
    config, policy = resolver.config, Policy()

    def warn(message: str) -> None:
        problems.append(Problem(config.root, None, message))

    with suppress(ConfigError):  # another check reports it
        policy = with_permissions(resolver.settings(lambda _: None), resolver, packs, warn, catalogue).policy
    style_text(resolver, config.ignored)
    problems += ignored_problems([*config.ignored, *unused_on(resolver.engine, config)], config.root)
    return policy


def check_project_context(
    resolver: Resolver, catalogue: Catalogue, policy: Policy, problems: list[Problem]
) -> None:
    """Checks the files that every system prompt includes."""
    root, files = resolver.config.root, check_sources(resolver, "file", problems)
    try:
        problems += report_instructions(resolver, policy).problems
        read_project_context(
            root, catalogue, (), policy=policy, custom_instructions="", skill_files=files, warn=lambda _: None
        )
    except ConfigError as error:
        problems.append(Problem(root, None, str(error), refuses_spawn=True))


def _problem_at(resolver: Resolver, key: str, message: str) -> Problem:
    """Locates the problem at the entry that `message` names, since several layers may set `key`."""
    entries = resolver.stack(key)[::-1]
    words = {word.strip("',;:") for word in message.split()}
    entry = next((e for e in entries if not words.isdisjoint(e.names)), entries[0])
    return Problem(entry.file or resolver.config.root, entry.line, message, refuses_spawn=True)
