"""Plans a lead's run from config, provider, packs, catalogue and definition. Writes nothing."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from briefing import Catalogue
from hall.config.credentials import caller_of, has_key, with_key_command
from hall.config.engine_trust import require_trusted_engine
from hall.config.entries import Config, Entry
from hall.config.fallbacks import resolve_fallbacks
from hall.config.flags import Flags
from hall.config.instructions import instruction_options
from hall.config.models import unused_on
from hall.config.parsers.endpoints import is_sent
from hall.config.permissions import Warn, with_permissions
from hall.config.preferences import configured_agent, preferences_text, style_text
from hall.config.resolve import Resolver
from hall.config.runners import with_auth
from hall.config.sources.agent_entries import agent_entries, without_untrusted_engines
from hall.config.sources.loader import load_config
from hall.protocol.caller import Caller
from raider_worker.prompt.frontmatter_hooks import with_hook_scripts
from raider_worker.prompt.packs.bundled_agents import pack_for_agent
from raider_worker.prompt.packs.selection import Packs
from raider_worker.prompt.project_context import read_project_context
from raider_worker.prompt.raiders import SpawnTarget, find_definition, find_spawn_target
from raider_worker.prompt.roles import load_catalogue, resolve_role
from raider_worker.prompt.runner_choice import choose_runner
from raider_worker.prompt.trust import untrusted_runner
from raider_worker.protocol.errors import UsageError
from raider_worker.protocol.role import DEFAULT_AGENT, Role
from raider_worker.protocol.runners import is_outside
from raider_worker.protocol.settings import Raider, Settings

if TYPE_CHECKING:
    from hall.config.manifests.activation import Activation

_Find = Callable[[Catalogue, Resolver], SpawnTarget]


@dataclass(frozen=True)
class RunPlan:
    resolver: Resolver
    settings: Settings
    caller: Caller
    packs: Packs
    catalogue: Catalogue
    spawn_target: SpawnTarget
    style: str = ""  # the language and the output style, as instructions

    def left_out(self) -> list[str]:
        skipped = [f"a pack is left out: {problem}" for problem in self.packs.skipped]
        withheld = ", ".join(dict.fromkeys(str(entry.claim) for entry in self.resolver.withheld()))
        untrusted = [f"left out until you run `hall trust`: {withheld}"] if withheld else []
        ignored = [str(key) for key in self.resolver.config.ignored if key.warns]
        endpoint = self.settings.endpoints[self.settings.engine]
        unsent = [
            f"{option} is not sent, because the {endpoint.api} API does not take it"
            for option in endpoint.options
            if endpoint.api != "script" and not is_sent(endpoint, option)
        ]
        return [*ignored, *skipped, *untrusted, *unsent]

    def role(self, warn: Warn) -> Role:
        config = self.resolver.config
        flags = config.flags
        project = read_project_context(
            config.root,
            self.catalogue,
            self.packs.active,
            policy=self.settings.policy,
            options=instruction_options(self.resolver),
            managed=config.managed_instructions,
            trusted=self.settings.trusted,
            custom_instructions=flags.given.get("mission"),
            bare=flags.bare,
            skill_files=self.resolver.skill_paths("file", lambda problem: warn(str(problem))),
            warn=warn,
        )
        # A config file's model is only the endpoint's default, so a definition's model overrides it.
        named = [
            entry.value for entry in self.resolver.stack("model") if not (entry.file or entry.claude_key)
        ]
        role = resolve_role(
            self.spawn_target.definition,
            self.catalogue,
            self.settings,
            warn,
            project=structs.replace(project, preferences=preferences_text(self.resolver), style=self.style),
            engine=self.settings.engine,
            model=named[-1] if named else None,
            runner=self.resolver.given_runner(),
        )
        return structs.replace(role, schema=flags.schema)


def plan_lead(root: Path, flags: Flags, agent: str | None, warn: Warn, *, keyless: bool = False) -> RunPlan:
    def find(catalogue: Catalogue, resolver: Resolver) -> SpawnTarget:
        wanted = agent if agent is not None else configured_agent(resolver, catalogue)
        name = None if wanted == DEFAULT_AGENT and wanted not in catalogue.agents else wanted
        return SpawnTarget(Raider(), find_definition(name, catalogue), slot=False)

    return _plan(root, flags, Raider(), agent, find, warn, keyless=keyless)


def plan_spawn(
    root: Path, flags: Flags, name: str, raiders: dict[str, Raider], agent: str | None, warn: Warn
) -> RunPlan:
    def find(catalogue: Catalogue, _: Resolver) -> SpawnTarget:
        target = find_spawn_target(name, raiders, catalogue)
        return structs.replace(target, definition=find_definition(agent, catalogue)) if agent else target

    likely = raiders.get(name, raiders.get(name.removeprefix("1")))
    wanted = agent or (likely.agent or "" if likely else name.removeprefix("1"))
    return _plan(root, flags, likely or Raider(), wanted, find, warn, keyless=False)


def _plan(
    root: Path, flags: Flags, raider: Raider, agent: str | None, find: _Find, warn: Warn, *, keyless: bool
) -> RunPlan:
    """`agent` is the name that `find` will look for, or None for the configured one."""
    warn = cache(warn)  # each warning once
    config = load_config(root, Path.home(), flags)
    activation = _activate(config, raider, warn, keyless=keyless)
    # A definition may come from a pack, and may pick an engine whose section names other packs.
    plan = _plan_without_permissions(config, SpawnTarget(raider, None, slot=False), activation, warn)
    if pack := pack_for_agent(plan.resolver.value("agent") if agent is None else agent, plan.catalogue):
        plan = _plan_without_permissions(config, plan.spawn_target, activation, warn, pack)
    target = find(plan.catalogue, plan.resolver)
    if target.raider != raider or _resolver(config, target, activation).engine != plan.settings.engine:
        plan = _plan_without_permissions(config, target, activation, warn, pack)
    for problem in plan.packs.warnings:
        warn(str(problem))
    resolver = _resolver(config, target, activation)
    settings = structs.replace(plan.settings, waits_for_approval=target.raider.waits_for_approval)
    settings = with_permissions(settings, resolver, plan.packs, warn, plan.catalogue)
    settings = with_hook_scripts(settings, plan.catalogue)
    settings = without_untrusted_engines(settings, config, plan.catalogue, warn)
    names = resolver.value("fallback_models") or ()
    fallbacks = resolve_fallbacks(names, settings.engine, settings.endpoints, warn)
    settings = structs.replace(settings, fallback_models=fallbacks)
    config.ignored += unused_on(resolver.engine, config)
    plan = replace(plan, spawn_target=target, resolver=resolver, settings=settings)
    if not keyless:
        require_trusted_engine(resolver.untrusted_engine)
        _require_trusted_runner(resolver, target)
        plan = replace(plan, caller=with_key_command(plan.caller, resolver))
    return replace(plan, settings=_with_runners(plan), style=style_text(resolver, config.ignored))


def _require_trusted_runner(resolver: Resolver, target: SpawnTarget) -> None:
    """For that of the config or the raider, if it would change who plays the lead."""
    entry, defined = resolver.untrusted("runner"), target.definition and target.definition.runner
    if entry is None or entry.claim is None:
        return
    program = resolver.runners.get(entry.value.lower())
    stays_offline = resolver.engine == "script" and program and program.profile
    is_overridden = entry in resolver.config.from_files and (defined or stays_offline)
    if not is_overridden and entry.value.lower() != (defined or resolver.runner).lower():
        raise untrusted_runner(entry.claim, entry.value)


def _with_runners(plan: RunPlan) -> Settings:
    settings, resolver, definition = plan.settings, plan.resolver, plan.spawn_target.definition
    is_keyed = partial(has_key, settings, plan.caller)
    runners = {name: with_auth(program, is_keyed) for name, program in settings.runners.items()}
    engine = definition.engine if definition else None
    runner = choose_runner(resolver.given_runner(), definition, engine, settings.runner, settings)
    endpoints = settings.endpoints
    if is_outside(runner) and not settings.provider:  # `-m` is then the program's, and not the engine's
        endpoints = endpoints | {settings.engine: resolver.endpoint(settings.engine, takes_given_model=False)}
    return structs.replace(settings, runners=runners, endpoints=endpoints)


def _plan_without_permissions(
    config: Config, target: SpawnTarget, activation: "Activation | None", warn: Warn, pack: str | None = None
) -> RunPlan:
    resolver = _resolver(config, target, activation)
    packs = resolver.packs(replace(resolver.pack_choice(target.raider.all_packs), for_agent=pack))
    settings = resolver.settings(lambda problem: warn(str(problem)))
    settings = structs.replace(settings, pack_dirs=tuple(str(pack.dir) for pack in packs.active))
    given = [entry.value for entry in resolver.stack("api_key") if entry.file is None]
    key = given[-1] if given else None
    if activation:
        key = activation.api_key
        endpoint = structs.replace(
            settings.endpoints[settings.engine],
            key_variable=activation.key_variable,
            needs_key=key is not None,
            custom_url=True,
        )
        endpoints = settings.endpoints | {settings.engine: endpoint}
        settings = structs.replace(settings, endpoints=endpoints, provider=config.flags.given["provider"])
    catalogue = load_catalogue(config.root, settings)
    return RunPlan(resolver, settings, caller_of(config, key), packs, catalogue, target)


def _resolver(config: Config, target: SpawnTarget, activation: "Activation | None") -> Resolver:
    decided = {"engine": activation.engine, **activation.options} if activation else {}
    from_provider = [Entry(key, value, "--provider") for key, value in decided.items()]
    defined = target.definition.runner if target.definition else None
    return Resolver(config, os.environ, agent_entries(config, target), from_provider, defined)


def _activate(config: Config, raider: Raider, warn: Warn, *, keyless: bool) -> "Activation | None":
    flags = config.flags.given
    if (provider := flags.get("provider")) is None:
        if flags.get("provider_endpoint") or flags.get("allow_internal"):
            raise UsageError("--provider-endpoint and --allow-internal go with --provider")
        return None
    given = {entry.key: entry.value for entry in config.from_flags if entry.engine is None}
    if given.keys() & {"engine", "url", "api"}:
        raise UsageError("--provider decides engine, url and api: leave them out")

    from hall.config.manifests.activation import activate

    return activate(
        provider,
        endpoint_id=flags.get("provider_endpoint"),
        model=given.get("model") or raider.model,
        allow_internal=flags.get("allow_internal", False),
        api_key=given.get("api_key") or ("never sent" if keyless else None),
        aliases=next((entry.value for entry in config.from_files if entry.key == "providers"), {}),
        variables=os.environ,
        warn=warn,
    )
