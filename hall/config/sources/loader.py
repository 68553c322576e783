"""Loads the config files and the flags into one list of entries, lowest priority first."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from briefing import ReadError, nearest
from briefing.locations import project_folders, settings_files
from briefing.yamltext import Document, Value, read_yaml
from hall.config.columns import HOME_ONLY
from hall.config.entries import Config, Entry, Ignored
from hall.config.errors import ConfigFileError
from hall.config.flags import Flags
from hall.config.hall_file.keys import keys_below
from hall.config.limit_names import why_refused_in_settings
from hall.config.parsers.values import SkillSource, read_value
from hall.config.sources.claude.hook_switches import select_hooks
from hall.config.sources.claude.mcp_files import read_servers
from hall.config.sources.claude.other_files import other_files
from hall.config.sources.claude.settings import read_settings
from hall.config.sources.claude.variables import apply_variables
from hall.config.sources.session_guards import restore_guards
from hall.config.table import ENDPOINT_KEYS, FLAG_TYPES, FLAGS, SETTINGS
from hall.config.trust_claims import check_trust
from hall.config.trust_record import read_record, record_file, record_in_effect
from raider_worker.prompt.hook_config import read_hooks
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import ConfigError, UsageError
from raider_worker.protocol.providers import PROVIDERS

FILE = ".raider/config.yml"
LEGACY_FILE = ".raider.yml"
# Accepted, but without effect.
UNUSED_KEYS = ("mcp_approvals", "claude", "web_fetch_model", "agent_models", "worktree_base_ref")

_MISNAMED_FILES = (".raider/config.yaml", ".raider.yaml")
_HOME = "home"
_SECTIONS = ("default", *PROVIDERS)
_OTHER_TOOLS_KEYS = {"max_tokens": "response_size", "base_url": "url", "mcpServers": "mcp"}
_MAX_IGNORED = 1000
_GUARDS_FROM_ABOVE = ("permissions.deny", "permissions.ask", "allowed_commands")
_RESTRICTING = (
    *("permissions.default_mode", "sandbox", "hooks", "merge_check"),
    *("until", "protect", "budget_", "max_", "url"),
)


def load_config(root: Path, home: Path, flags: Flags | None = None) -> Config:
    record = record_file(root, home)
    config = Config(root, flags or Flags(), record=record_in_effect(root, home))
    claude_files = settings_files(root, home)

    def read_claude_files(*scopes: str) -> None:
        for file in claude_files:
            if file.scope in scopes:
                read_settings(config, file)

    read_claude_files("user")
    if os.path.lexists(home / FILE):
        config.home_file = home / FILE
        _read_file(config, config.home_file, _HOME)
    for kind, source in ("allow", "approved always"), ("ask", "/permissions"), ("deny", "/permissions"):
        if rules := tuple(getattr(config.record, kind)):
            config.from_files.append(Entry(f"permissions.{kind}", rules, source, file=record))
    read_claude_files("project", "local")
    _read_guards_above(config, home)
    is_home_file = os.path.realpath(root / FILE) == os.path.realpath(home / FILE)
    names = [name for name in (FILE, LEGACY_FILE)[is_home_file:] if os.path.lexists(root / name)]
    if names:
        config.file = root / names[0]
        _read_file(config, config.file, names[0])
    read_claude_files("managed")
    read_servers(config, home)
    for name in names[1:]:
        config.ignored.append(Ignored(None, name, f"is ignored, since {FILE} is there", root / name))
    for file in dict.fromkeys(folder / name for folder in (home, root) for name in _MISNAMED_FILES):
        if os.path.lexists(file):
            config.ignored.append(Ignored(None, file.name, f"is ignored: the name must be {FILE}", file))
    config.ignored += other_files(root, home)
    select_hooks(config, home, claude_files)
    _read_flags(config)
    config.from_files = [check_trust(entry, config) for entry in config.from_files]
    apply_variables(config, os.environ)
    restore_guards(config)
    return config


def _read_file(config: Config, file: Path, label: str) -> None:
    try:
        entries = list(_Reader(read_yaml(file), label, file, config.ignored).entries())
    except ReadError as error:
        raise ConfigFileError(error.problem(file, refuses_spawn=True)) from None
    # In a file with `engine: groq`, the API key and model apply only to groq, whatever later layers pick.
    engine = next((entry.value for entry in reversed(entries) if entry.key == "engine"), None) or None
    config.from_files += [
        replace(entry, engine=entry.engine or engine) if entry.key in ENDPOINT_KEYS else entry
        for entry in entries
    ]


def _read_guards_above(config: Config, home: Path) -> None:
    """A repository's restrictions also apply in its subfolders. Its other settings are for its own root."""
    for depth, folder in reversed(list(enumerate(project_folders(config.root)))[1:]):
        saved = read_record(record := record_file(folder, home))
        for key, rules in ("permissions.ask", saved.ask), ("permissions.deny", saved.deny):
            if rules:
                config.from_files.append(Entry(key, tuple(rules), "/permissions", file=record, folder=folder))
        is_home = os.path.realpath(folder) == os.path.realpath(home)
        name = next((name for name in (FILE, LEGACY_FILE)[is_home:] if os.path.lexists(folder / name)), None)
        if name is None:
            continue
        above, label = Config(folder, config.flags), "../" * depth + name
        _read_file(above, folder / name, label)
        for entry in above.from_files:
            if entry.key in _GUARDS_FROM_ABOVE:
                config.from_files.append(replace(entry, from_project=True))
            else:
                reason = f"applies only to runs in {folder}"
                restricts = bool(entry.value) and entry.key.startswith(_RESTRICTING)
                config.ignored.append(Ignored(entry.key, label, reason, entry.file, entry.line, restricts))


def _read_flags(config: Config) -> None:
    for key, text in config.flags.options.items():
        _read_option(config, key, text)
    for keyword, flag in FLAGS.items():
        value = config.flags.given.get(keyword)
        texts = value if isinstance(value, tuple) else [value]
        if flag.sets in ("until", "protect") and any(
            text is not None and not str(text).strip() for text in texts
        ):
            # As from an unset shell variable. The run would go unchecked.
            raise UsageError(f"{flag.names} is empty; to switch the setting off, use -o {flag.sets}=")
        if flag.sets and (value or (value == 0 and FLAG_TYPES[keyword] is not bool)):  # False is 0 too
            name = flag.names.split()[-1].split("/")[value is False]
            config.from_flags += [Entry(flag.sets, one, name) for one in _read_flag(flag.sets, name, value)]
    if config.flags.servers:
        config.from_flags.append(Entry("mcp", config.flags.servers, "the editor"))


def _read_flag(key: str, flag: str, value: Any) -> list[Any]:
    """Returns the value of each entry that a flag adds."""
    match SETTINGS[key].type:
        case "switch" | "detection" | "list" | "key":
            return [value]
        case "engine" | "text":  # checked when the endpoint is resolved
            return [require_utf8(flag, value).strip()]
        case "sources" if value is True:  # the flag's name is the source's keyword
            return [read_value(key, flag.removeprefix("--"))]
        case "sources":
            for folder in value:
                if not os.path.isdir(require_utf8(flag, folder)):
                    raise ConfigError(f"{flag} {folder}: no such folder")
            return [tuple(SkillSource("dir", folder) for folder in value)]
    texts = value if isinstance(value, tuple) else [str(value)]
    try:
        return [read_value(key, require_utf8(flag, text)) for text in texts]
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def _read_option(config: Config, key: str, text: str) -> None:
    """`-o openai.model=x` is the file `openai: {model: x}`."""
    is_secret = key.endswith(("api_key", "notify")) or "headers" in key.split(".")
    value: Value = text if is_secret else require_utf8(f"-o {key}", text)
    for step in reversed(key.split(".", 8)):
        value = {step: value}
    try:
        config.from_flags += _Reader(Document.of(value), "-o", None, config.ignored).entries()
    except ReadError as error:
        raise ConfigError(f"-o {error.cause}") from None


def require_utf8(name: str, value: str) -> str:
    if well_formed(value) != value:
        raise ConfigError(f"{name} must be valid UTF-8, and {os.fsencode(value)!r} is not")
    return value


@dataclass
class _Reader:
    document: Document
    label: str
    file: Path | None
    ignored: list[Ignored]

    def entries(self) -> Iterator[Entry]:
        yield from self._layer()
        for section in _SECTIONS:
            yield from self._layer(section)

    def _layer(self, *section: str) -> Iterator[Entry]:
        for key in self.document.mapping(*section):
            if key == "permissions" and not section:
                for name in self.document.mapping(key):
                    yield from self._entry(f"{key}.{name}", (), (key, name))
            elif section or key not in _SECTIONS:
                yield from self._entry(key, section, (*section, key))

    def _entry(self, key: str, section: tuple[str, ...], path: tuple[str, ...]) -> Iterator[Entry]:
        source = f"{self.label} {section[0]}:" if section else self.label
        engine = section[0] if section and section[0] in PROVIDERS else None
        line = self.document.line(*path) if self.file else None
        if reason := self._why_ignored(key, section):
            if len(self.ignored) >= _MAX_IGNORED:
                raise ReadError(f"more than {_MAX_IGNORED:,} keys are not settings", line)
            # YAML reads `{api_key:SECRET}` as one key, so the secret is cut from the message.
            name = re.sub(r"(?s)([:=\s]).+", r"\1…", key[:80])
            if name.rpartition(".")[2] in ("permissions", "deny", "ask"):  # ignoring it would be unsafe
                cause = f"{name} belongs at the top level, as `permissions:` with its lists below it"
                if self.file is None:
                    option = f"permissions.{'ask' if name.endswith('ask') else 'deny'}"
                    cause = f"{name} is not a setting; use -o {option}=RULE, or `permissions:` in {FILE}"
                raise ReadError(cause, line)
            if key not in (*SETTINGS, *UNUSED_KEYS):
                given = self.document.mapping(*path[:-1])[path[-1]]
                if refusal := why_refused_in_settings(name, given, _guess(key, section)):
                    raise ReadError(refusal, line)
            self.ignored.append(Ignored(name, source, reason, self.file, line))
        elif self.document.mapping(*path[:-1])[path[-1]] is not None:
            if key == "hooks":
                value, notes = self.document.convert(lambda hooks: read_hooks(hooks, source), *path)
                for note in notes:
                    reason = f"is partly ignored: {note.text}"
                    self.ignored.append(Ignored(key, source, reason, self.file, line, warns=note.warns))
            else:
                value = self.document.convert(partial(read_value, key), *path)
            yield Entry(key, value, source, engine, self.file, line, self.label in (FILE, LEGACY_FILE))

    def _why_ignored(self, key: str, section: tuple[str, ...]) -> str | None:
        if key in UNUSED_KEYS:
            return "has no effect in this version"
        if key in SETTINGS and SETTINGS[key].trust == HOME_ONLY and (section or self.label != _HOME):
            return f"is read only from the top level of ~/{FILE}"
        is_misplaced = key == "engine" and section not in ((), ("default",))
        if key in _SECTIONS or is_misplaced or (key in ("mcp", "hooks") and section):
            return "is ignored here; it belongs at the top level, not indented"
        if key in SETTINGS:
            return None
        if key in keys_below("raiders.NAME."):
            return "is not a setting and is ignored; it is a raider's key in .raider-hall.yml"
        guess = _guess(key, section)
        return "is not a setting and is ignored" + (f"; did you mean {guess}?" if guess else "")


def _guess(key: str, section: tuple[str, ...]) -> str | None:
    known = [*SETTINGS, *UNUSED_KEYS, "permissions", *(() if section else _SECTIONS)]
    return _OTHER_TOOLS_KEYS.get(key) or nearest(key, known)
