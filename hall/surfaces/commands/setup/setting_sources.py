"""Lists each setting of a planned run with its source. Keys, header values and notify URLs are left out."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from hall.config.columns import HOME_ONLY
from hall.config.entries import Entry
from hall.config.parsers.endpoints import is_sent
from hall.config.parsers.notify_urls import masked
from hall.config.plan import RunPlan
from hall.config.resolve import Resolver
from hall.config.table import ENGINE_KEYS, SETTINGS
from raider_worker.protocol.providers import PROVIDERS
from raider_worker.protocol.role import Role
from raider_worker.protocol.settings import Limits

# The settings that are listed only where they are set, those that add up last.
_OPTIONAL = [
    key
    for key, setting in sorted(SETTINGS.items(), key=lambda row: (row[1].trust == HOME_ONLY, row[1].adds_up))
    if setting.scope == "run" and setting.type not in ("engine", "limit", "mode", "commands", "selectors")
    if key != "runner"
]


class Setting(Struct, frozen=True, kw_only=True):
    key: str  # `groq.model` for an engine that is not the run's
    value: Any
    source: str
    file: str | None
    line: int | None
    shadowed: list[str]  # the strongest first
    shadowed_values: list[Any]
    merged_with: list[str]
    applies_to: Literal["raider", "engine"]


def explain_settings(plan: RunPlan, role: Role) -> Iterator[Setting]:
    resolver, endpoint = plan.resolver, plan.settings.endpoints[plan.settings.engine]
    yield _setting("engine", [entry for entry in resolver.stack("engine") if entry.value], resolver.engine)
    if runners := _runners(plan):
        yield _setting("runner", runners, role.working_runner)
    yield _setting("model", _models(plan, role), role.model)
    if endpoint.api != "script":
        provider = PROVIDERS[endpoint.engine]
        variable = None if plan.settings.provider else provider.url_variable
        yield _setting("url", [*_variable(resolver, "url", variable), *resolver.stack("url")], endpoint.url)
        yield _setting("api", resolver.stack("api"), endpoint.api)
        for key in ("region", "project", "api_version"):
            if value := getattr(endpoint.cloud, key, ""):
                yield _setting(key, [Entry(key, value, "the cloud's variables")], value)
        if endpoint.model_ids:
            layers = resolver.stack("model_ids")
            yield _setting("model_ids", layers[-1:], endpoint.model_ids, layers[:-1])
        keys = [*_variable(resolver, "api_key", endpoint.key_variable), *resolver.stack("api_key")]
        keys = [entry for entry in (*keys, resolver.key_command()) if entry and entry.value]
        absent = "not set" if endpoint.needs_key else "not needed"
        yield _setting("api_key", keys, "set" if keys else absent)
        if layers := resolver.headers(resolver.engine):
            yield _setting("headers", layers[-1:], list(resolver.header_names(resolver.engine)), layers[:-1])
    for key, value in endpoint.options.items():
        yield _setting(key, resolver.stack(key), value if is_sent(endpoint, key) else f"{value} (not sent)")
    for key in Limits.__struct_fields__:
        yield _setting(key, resolver.stack(key), getattr(plan.settings.limits, key))
    mode = "permissions.default_mode"
    yield _setting(mode, resolver.stack(mode), plan.settings.policy.mode)
    yield from (_setting(entry.key, [entry], _shown(entry)) for entry in resolver.stack("allowed_commands"))
    for key in _OPTIONAL:
        if stack := [entry for entry in resolver.stack(key) if entry.value or not SETTINGS[key].adds_up]:
            yield from _list_settings(key, stack)
    for engine in PROVIDERS:
        for key in ENGINE_KEYS:
            if engine != resolver.engine and (stack := resolver.stack(key, engine)):
                yield _setting(f"{engine}.{key}", stack, _shown(stack[-1]))


def _runners(plan: RunPlan) -> list[Entry]:
    stack, definition = plan.resolver.stack("runner"), plan.spawn_target.definition
    if definition and definition.runner:
        from_files = sum(entry in plan.resolver.config.from_files for entry in stack)
        stack.insert(from_files, Entry("runner", definition.runner, f"agent {definition.name}"))
    return stack


def _models(plan: RunPlan, role: Role) -> list[Entry]:
    stack, definition = plan.resolver.stack("model"), plan.spawn_target.definition
    if definition and definition.model and definition.model.lower() != "inherit":
        from_files = sum(bool(entry.file or entry.claude_key) for entry in stack)
        stack.insert(from_files, Entry("model", definition.model, f"agent {definition.name}"))
    if definition and role.default_model not in (None, role.model):
        stack.append(Entry("model", definition.default_model, f"defaultModel of agent {definition.name}"))
    return stack


def _variable(resolver: Resolver, key: str, name: str | None) -> list[Entry]:
    """Its value is not shown: a base URL that is shadowed has not been checked for a password."""
    return [Entry(key, "set", f"env {name}")] if name and resolver.variables.get(name, "").strip() else []


def _list_settings(key: str, stack: list[Entry]) -> Iterator[Setting]:
    """`detect` is two settings under one key: a switch, and rules."""
    switches = [entry for entry in stack if isinstance(entry.value, bool)]
    others = [entry for entry in stack if not isinstance(entry.value, bool)]
    return (_list_setting(key, part) for part in (switches, others) if part)


def _list_setting(key: str, stack: list[Entry]) -> Setting:
    if SETTINGS[key].adds_up:
        names = [name for entry in stack for name in entry.names]
        return _setting(key, stack[-1:], list(dict.fromkeys(names)), merged=stack[:-1])
    if key == "detect" and isinstance(stack[-1].value, dict):
        maps = [entry for entry in stack if isinstance(entry.value, dict)]
        rules = {pack: rule for entry in maps for pack, rule in _shown(entry).items()}
        return _setting(key, maps[-1:], rules, merged=maps[:-1])
    return _setting(key, stack, _shown(stack[-1]))


def _setting(key: str, stack: list[Entry], value: Any, merged: list[Entry] | None = None) -> Setting:
    winner, *losers = stack[::-1] or [Entry(key, value, "default")]
    sources = dict.fromkeys(entry.source for entry in reversed(merged or []))
    return Setting(
        key=key,
        value=value,
        source=winner.source,
        file=str(winner.file) if winner.file else None,
        line=winner.line,
        shadowed=[entry.source for entry in losers],
        shadowed_values=[_shown(entry) for entry in losers],
        merged_with=[source for source in sources if source != winner.source],
        applies_to="engine" if winner.key in ENGINE_KEYS else "raider",
    )


def _shown(entry: Entry) -> Any:
    if entry.key in ("api_key", "api_key_command"):
        return "set" if entry.value else "not set"
    if entry.key == "notify":
        return [masked(url) for url in entry.value]
    if entry.key == "headers":
        return [name for name, _ in entry.value]
    return entry.names if entry.key in ("providers", "env", "runners") else msgspec.to_builtins(entry.value)
