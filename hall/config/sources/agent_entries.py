"""Config entries from a lead's definition and raider. They override files, and flags override them."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from briefing import AgentDefinition, Catalogue
from hall.config.engine_trust import chosen_engine, is_cloud
from hall.config.entries import Config, Entry
from hall.config.errors import ConfigFileError
from hall.config.hall_file.reader import FILE, read_hall_config
from hall.config.trust_claims import check_trust
from raider_worker.prompt.raiders import SpawnTarget
from raider_worker.prompt.trust import needs_trust
from raider_worker.protocol.policy import read_mode
from raider_worker.protocol.settings import Raider, Settings


def agent_entries(config: Config, target: SpawnTarget) -> list[Entry]:
    defined = definition_entries(config, target.definition) if target.definition else ()
    # Resolving the role applies a definition's runner, as it does for a subagent.
    settings = (entry for entry in defined if entry.key != "runner")
    return [*settings, *raider_entries(config, target.entry, target.raider)]


def without_untrusted_engines(
    settings: Settings, config: Config, catalogue: Catalogue, warn: Callable[[str], None]
) -> Settings:
    """Removes the engines that only untrusted definitions and raiders name, so no subagent gets them."""
    agents = [agent for agent in catalogue.agents.values() if agent.engine]
    entries = [entry for agent in agents for entry in definition_entries(config, agent)]
    with suppress(ConfigFileError):  # the run reports it
        for name, raider in read_hall_config(config.root).raiders.items():
            entries += raider_entries(config, name, raider)
    engines = [entry for entry in entries if entry.key == "engine"]
    if chosen_engine(config) is None:  # a subagent on another engine gets only that engine's own key
        engines = [entry for entry in engines if is_cloud(entry.value)]
    allowed = {settings.engine, *(entry.value.lower() for entry in engines if not entry.withheld)}
    untrusted = {entry.value.lower(): entry for entry in engines if entry.value.lower() not in allowed}
    for engine, entry in untrusted.items():
        warn(f"no agent can use the engine {engine} until you run `hall trust`: {entry.claim}")
    endpoints = {engine: one for engine, one in settings.endpoints.items() if engine not in untrusted}
    return replace(settings, endpoints=endpoints)


def definition_entries(config: Config, definition: AgentDefinition) -> Iterator[Entry]:
    source, file = f"agent {definition.name}", definition.file
    from_project = needs_trust(definition, config.root)
    if definition.engine:
        yield check_trust(Entry("engine", definition.engine, source, None, file, None, from_project), config)
    if definition.runner:
        yield check_trust(Entry("runner", definition.runner, source, None, file, None, from_project), config)
    if definition.permission_mode and file:
        mode = read_mode(definition.permission_mode)
        entry = Entry("permissions.default_mode", mode, source, file=file, from_project=from_project)
        yield check_trust(entry, config)


def raider_entries(config: Config, name: str, raider: Raider) -> Iterator[Entry]:
    if raider.engine:
        entry = Entry("engine", raider.engine, "raider", file=config.root / FILE, from_project=True)
        yield check_trust(entry, config)
    if raider.runner:
        entry = Entry("runner", raider.runner, f"raider {name}", file=config.root / FILE, from_project=True)
        yield check_trust(entry, config)
    if raider.model:
        yield Entry("model", raider.model, "raider")
    if raider.deliver:
        mode = None if raider.deliver == "none" else raider.deliver
        entry = Entry("deliver", mode, "raider", file=config.root / FILE, from_project=True)
        yield check_trust(entry, config)
    values = {"permissions.default_mode": raider.permission_mode, "permissions.allow": raider.allow}
    for key, value in (values | {"until": raider.until, "protect": raider.protect}).items():
        if value not in (None, ()):
            entry = Entry(key, value, f"raider {name}", file=config.root / FILE, from_project=True)
            yield check_trust(entry, config)
