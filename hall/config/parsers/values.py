"""Reads the value of each type of setting. A reader raises ValueError with the cause."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from msgspec import inspect

from briefing import nearest
from briefing.values import as_flag, as_list, as_text
from briefing.yamltext import NestedValueError, Value
from hall.config.columns import Type
from hall.config.parsers.endpoints import read_number, resolve_endpoint
from hall.config.parsers.forges import read_forges
from hall.config.parsers.headers import read_headers
from hall.config.parsers.notify_urls import read_notify_urls
from hall.config.parsers.permission_keys import PERMISSION_READERS, as_restrictions
from hall.config.parsers.runners import read_runners
from hall.config.parsers.variables import read_variables
from hall.config.table import ENGINE_OPTIONS, SETTINGS
from hall.protocol.caller import Headers
from raider_worker.prompt.packs.rules import Rule, RuleError, parse_rule
from raider_worker.protocol.errors import ConfigError
from raider_worker.protocol.providers import PROVIDERS
from raider_worker.protocol.rows import DeliveryMode
from raider_worker.protocol.settings import Limits, PluginSpec

MAX_DETECT_RULES = 200


class SkillSource(NamedTuple):
    type: Literal["dir", "file"]
    path: str
    glob: str = ""
    optional: bool = False

    def __str__(self) -> str:
        return self.path


_AGENTS_FILE = SkillSource("file", "AGENTS.md", optional=True)
_SKILL_KEYWORDS = {
    "claude": SkillSource("dir", ".claude/skills", optional=True),
    **dict.fromkeys(("openai", "codex", "agents"), _AGENTS_FILE),
}


def engine_name_error(engine: str | None) -> str | None:
    if engine is None or engine.lower() in PROVIDERS:
        return None
    guess = nearest(engine, PROVIDERS)
    hint = f"did you mean '{guess}'?" if guess else f"the engines are {', '.join(PROVIDERS)}"
    return f"unknown engine '{engine}'; {hint}"


def _engine(value: Value) -> str:
    if error := engine_name_error(as_text(value) or None):
        raise ValueError(error)
    return as_text(value).lower()


def _delivery(value: Value) -> str | None:
    if (mode := as_text(value).lower()) in ("", "none"):
        return None
    if mode not in get_args(DeliveryMode):
        raise ValueError(f"expected merge, hold, pr or none, found {mode[:80]!r}")
    return mode


def _api_key(value: Value) -> str:
    if re.fullmatch(r"\$(\{.*\}|[A-Z_][A-Z0-9_]*)", key := as_text(value)):
        raise ValueError("variables are not expanded; leave it out, and the engine's own variable is read")
    return key


def _headers(value: Value) -> Headers:
    if isinstance(value, str):
        headers = read_headers(value)
    elif isinstance(value, dict) and not any(isinstance(text, list | dict) for text in value.values()):
        headers = read_headers((name, str(text or "")) for name, text in value.items())
    else:
        raise ValueError("expected a mapping of names to texts")
    for name, text in headers:
        if re.search(r"\$\{\w+\}|(^| )\$[A-Z_][A-Z0-9_]*$", text):
            raise ValueError(f"variables are not expanded; pass the value with -o headers.{name}=VALUE")
    return headers


def _engine_option(name: str, value: Value) -> Any:
    """Validated separately, so that an error has its own line. Empty text means the engine's default."""
    text = as_text(value)
    try:
        return resolve_endpoint("openai", {name: text}, {}).options.get(name, text)
    except ConfigError as error:
        raise ValueError(str(error).removeprefix(f"{name} ")) from None


def _limit(annotation: Any, value: Value) -> float | None:
    text, info = as_text(value), inspect.type_info(annotation)
    if isinstance(info, inspect.UnionType):
        if text.lower() in ("none", "null"):
            return None
        info = info.types[0]
    assert isinstance(info, inspect.IntType | inspect.FloatType)
    whole = isinstance(info, inspect.IntType)
    with suppress(ValueError, msgspec.ValidationError):
        number = int(text.removesuffix(".0")) if whole else float(text)
        if number < 2**63:
            msgspec.convert(number, annotation)
            return number
    low = f"above {info.gt:,}" if info.ge is None else f"from {info.ge:,}"
    high = "" if info.le is None else f" up to {info.le:,.0f}"
    kind = "a whole number" if whole else "a number"
    raise ValueError(f"expected {kind} {low}{high} in plain digits, found {text[:80]!r}")


def _skills(value: Value) -> tuple[SkillSource, ...]:
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list) else [value]
    sources = []
    for item in items:
        if isinstance(item, dict):
            sources.append(_skill_source(item))
        elif path := as_text(item):
            sources.append(_SKILL_KEYWORDS.get(path.lower(), SkillSource("dir", path)))
    return tuple(sources)


def _skill_source(item: Mapping[str, Value]) -> SkillSource:
    if unknown := item.keys() - {"type", "path", "glob"}:
        raise ValueError(f"a source takes type, path and glob, not {min(unknown)!r}")
    kind, path, glob = (as_text(item.get(key)) for key in ("type", "path", "glob"))
    if (kind := kind.lower()) not in ("", "dir", "claude", "file"):
        raise ValueError(f"a source's type is dir, claude or file, not {kind!r}")
    if not path and kind == "claude":
        return _SKILL_KEYWORDS[kind]
    if not path:
        raise ValueError("a source needs a path")
    return SkillSource("file" if kind == "file" else "dir", path, glob)


def _detect(value: Value) -> bool | dict[str, Rule | bool]:
    """Returns a flag, or for each pack a rule, False (never detect) or True (the pack's own rule)."""
    if isinstance(value, list):
        raise ValueError("expected true, false or a rule for each pack, found a list")
    if not isinstance(value, dict):
        return as_flag(value)
    if len(value) > MAX_DETECT_RULES:
        raise ValueError(f"more than the limit of {MAX_DETECT_RULES} rules")
    rules: dict[str, Rule | bool] = {}
    for pack, rule in value.items():
        try:
            if rule is not None:
                rules[pack] = as_flag(rule) if isinstance(rule, str) else parse_rule(rule)
        except ValueError as error:
            path = error.path if isinstance(error, RuleError) else ()
            raise NestedValueError(f"pack {pack}: {error}", (pack, *path)) from None
    return rules


def _plugins(value: Value) -> tuple[PluginSpec, ...]:
    specs: list[PluginSpec] = []
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, dict):
            specs += map(PluginSpec, as_list(item))
            continue
        for name, options in item.items():
            if not isinstance(options, dict | None):
                hint = "module:Class takes no space"
                raise ValueError(f"the options of {name} must be a mapping, indented below it; {hint}")
            specs.append(PluginSpec(name, _infer_types(options or {})))
    return tuple(specs)


def _infer_types(value: Value) -> Any:
    """Only a plugin knows what its options mean, so text becomes a number only if nothing is lost."""
    if isinstance(value, dict):
        return {name: _infer_types(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_infer_types(item) for item in value]
    if value is None or value.lower() in ("true", "false", "yes", "no", "on", "off"):
        return value and as_flag(value)
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,15})?", value) and str(json.loads(value)) == value:
        return json.loads(value)
    return value


_READERS: Mapping[Type, Callable[[Value], Any]] = {
    "text": as_text,
    "switch": as_flag,
    "list": as_list,
    "engine": _engine,
    "delivery": _delivery,
    "forges": read_forges,
    "runners": read_runners,
    "key": _api_key,
    "headers": _headers,
    "detection": _detect,
    "sources": _skills,
    "plugins": _plugins,
    "variables": read_variables,
    "secret urls": read_notify_urls,
    **PERMISSION_READERS,
}


def read_value(key: str, value: Value) -> Any:
    """Reads any setting except `hooks`, whose reader also returns warnings."""
    setting = SETTINGS[key]
    if key in ENGINE_OPTIONS:
        return _engine_option(key, value)
    if key in ("permissions.deny", "permissions.ask"):
        return as_restrictions(value)
    if setting.type == "limit":
        return _limit(Limits.__annotations__[key], value)
    if setting.type in ("number", "whole number"):
        return read_number(setting, as_text(value))
    return _READERS[setting.type](value)
