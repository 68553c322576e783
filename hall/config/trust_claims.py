"""Decides which project settings need trust: those that run code, widen permissions or redirect a key."""

import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from hall.config.cloud_access import CLOUD_SECRETS
from hall.config.columns import Trust
from hall.config.engine_trust import is_another_engine, overrules_user
from hall.config.entries import Config, Entry
from hall.config.fallbacks import split_engine
from hall.config.origins import project_folder
from hall.config.parsers.notify_urls import masked
from hall.config.table import SETTINGS
from hall.protocol.caller import McpServer
from raider_worker.permissions.protected_files import has_protected_name
from raider_worker.prompt.trust import (
    claim,
    hook_contents,
    runner_claim,
    scripts_in,
    scripts_named,
    with_matchers,
)
from raider_worker.protocol.policy import strictest
from raider_worker.protocol.providers import SECRET_VARIABLES
from raider_worker.protocol.runners import is_outside
from raider_worker.protocol.settings import PluginSpec


def check_trust(entry: Entry, config: Config) -> Entry:
    """Attaches a claim to an entry that needs trust, and marks it withheld if it is not trusted."""
    if not (entry.from_project and entry.file and (shown := list(_describe_effects(entry, config)))):
        return entry
    scripts: Iterable[Path] = ()
    value = msgspec.json.encode(entry.value)
    if entry.key == "hooks":
        value, scripts = hook_contents(entry.value, config.root)
    elif entry.key in ("mcp", "env", "api_key_command", "runners"):
        # They run in the workspace, and may have been trusted in their file's folder.
        folders = config.root, project_folder(entry, config.root)
        scripts = [script for folder in folders for script in scripts_named(" ".join(shown), folder)]
    elif entry.key == "plugins":
        scripts = _plugin_files(entry.value, config.root)
    owner = entry.source.partition(" ")[2].rstrip(":")  # a section, a raider or an agent
    what = f"{entry.key} of {owner}" if owner else entry.key
    found = claim(config.root, entry.file, what, shown, (entry.engine, value), scripts)
    found = with_matchers(found, entry.value) if entry.key == "hooks" else found
    if entry.key == "runner":
        found = runner_claim(config.root, entry.file, owner, entry.value, shown)
    # An engine's claim is made even where it holds nothing back, so that trust also covers a run with -k.
    matters = entry.key != "engine" or overrules_user(config, entry.value)
    return replace(entry, claim=found, withheld=matters and found.digest not in config.record.trusted)


def _describe_effects(entry: Entry, config: Config) -> Iterator[str]:
    """Describes the entry's effects for the user. Yields nothing if it only restricts."""
    setting, value = SETTINGS[entry.key], entry.value
    own = [other.value for other in config.from_files if other.key == entry.key and not other.from_project]
    user_value = own[-1] if own else setting.default
    if value and _needs_trust(setting.trust, value, user_value, config):
        yield from map(setting.trust.effect.format, _describe_items(entry))
    elif user_value and not value and setting.trust.effect_off:
        yield setting.trust.effect_off


def _needs_trust(trust: Trust, value: Any, user_value: Any, config: Config) -> bool:
    root = config.root
    match trust.when:
        case "never":
            return False
        case "turned on":
            return not user_value
        case "another engine":
            engines = [value] if isinstance(value, str) else [split_engine(name)[0] for name in value]
            return any(is_another_engine(engine, config) for engine in engines if engine)
        case "an outside runner":
            return is_outside(value.lower())
        case "added to yours":
            return user_value is not None and not set(value) <= set(user_value)
        case "looser":
            return bool(strictest(value, user_value) != value)
        case "not a plain folder":
            return not _is_plain_folder(value, root)
        case "outside":
            return not all(_is_inside(source.path, root) for source in value)
    return True


def _describe_items(entry: Entry) -> list[str]:
    match SETTINGS[entry.key].type:
        case "headers":
            return [name for name, _ in entry.value]
        case "variables":
            secret = SECRET_VARIABLES | CLOUD_SECRETS
            return [name if name in secret else f"{name}={text}" for name, text in entry.value.items()]
        case "secret urls":
            return [masked(url) for url in entry.value]
        case "forges":
            return [
                f"{''.join(one.token_variables) or f'for {one.kind}'} to {one.url}" for one in entry.value
            ]
        case "plugins":
            return [f"{spec.name} {spec.options or ''}".rstrip() for spec in entry.value]
        case "servers":
            return [f"{name}: {_describe_server(server)}" for name, server in entry.value.items()]
        case "runners":
            return [f"{name}: {_describe_runner(fields)}" for name, fields in entry.value.items()]
    return entry.names or [entry.value]


def _is_inside(path: str, root: Path) -> bool:
    return "\0" in path or _real_path(path, root).is_relative_to(os.path.realpath(root))


def _is_plain_folder(path: str, root: Path) -> bool:
    """Sandboxed commands may write the library folder, so it must not be one that configures agents."""
    real, base = _real_path(path, root), Path(os.path.realpath(root))
    if real == base or not real.is_relative_to(base):
        return False
    steps = real.relative_to(base).parts
    return steps[:2] == (".raider", "lib") or not has_protected_name(steps)


def _real_path(path: str, root: Path) -> Path:
    return Path(os.path.realpath(root / os.path.expanduser(path)))


def _describe_server(server: McpServer) -> str:
    if server.url:
        return " ".join([server.url, *(f"[{name}: {value}]" for name, value in server.headers)])
    return shlex.join([*(f"{name}={value}" for name, value in server.env), server.command, *server.args])


def _describe_runner(fields: dict[str, Any]) -> str:
    words = [
        *(f"{name}={value}" for name, value in fields.get("env", {}).items()),
        *fields.get("command", ()),
    ]
    others = (f"[{key}: {value}]" for key, value in fields.items() if key not in ("env", "command"))
    return " ".join([shlex.join(words), *others]).strip()


def _plugin_files(specs: Iterable[PluginSpec], root: Path) -> Iterator[Path]:
    yield from scripts_in(root / ".raider" / "plugins")
    for spec in specs:
        module, colon, _ = spec.name.partition(":")
        if colon and (top := module.partition(".")[0]).isidentifier():
            yield from (*scripts_named(f"{top}.py", root), *scripts_in(root / top))
