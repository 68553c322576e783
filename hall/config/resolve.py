"""Selects the config entries that apply to a run and combines them into its settings."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from briefing import Problem
from hall.config import origins
from hall.config.engine_trust import default_engine
from hall.config.entries import Config, Entry
from hall.config.environment import added_variables
from hall.config.models import with_models
from hall.config.parsers.endpoints import resolve_endpoint
from hall.config.parsers.headers import merge_headers, variable_headers
from hall.config.parsers.values import SkillSource
from hall.config.runners import runners_of
from hall.config.sources.loader import require_utf8
from hall.config.sources.session_guards import SOURCE as KEPT
from hall.config.table import ENDPOINT_KEYS, ENGINE_OPTIONS, SETTINGS
from raider_worker.prompt.packs.selection import PackChoice, Packs, select_packs, unknown_pack
from raider_worker.prompt.restricted_files import read_rule_check
from raider_worker.protocol.errors import ConfigError
from raider_worker.protocol.model import Endpoint
from raider_worker.protocol.policy import Policy, Rule
from raider_worker.protocol.providers import PROVIDERS
from raider_worker.protocol.runners import OWN_RUNNER
from raider_worker.protocol.settings import Limits, PluginSpec, Settings

_DETECT_FLAGS = ("--detect", "--no-detect")


class Resolver:
    """Priority, lowest first: files, `agent_entries` (raider, definition), flags, `provider_entries`.

    A provider's entries also disable the endpoint settings of the files.
    """

    def __init__(
        self,
        config: Config,
        variables: Mapping[str, str],
        agent_entries: Sequence[Entry] = (),
        provider_entries: Sequence[Entry] = (),
        defined_runner: str | None = None,
    ) -> None:
        self.config = config
        self.variables = {**variables, **added_variables(config, variables)}
        self._has_provider = bool(provider_entries)
        self._entries = [*config.from_files, *agent_entries, *config.from_flags, *provider_entries]
        self.runners = runners_of(config, self.variables)
        self._entries += self._runner_of_engine([*config.from_flags, *provider_entries], defined_runner)
        named = [e.value for e in self._entries if e.key == "runner" and e.value and not e.withheld]
        self.runner: str = named[-1].lower() if named else OWN_RUNNER
        engines = [e for e in self._entries if e.key == "engine" and e.value]
        if all(entry.withheld for entry in engines):
            engines.insert(0, self._engine_of_runner(default_engine(config, variables)))
            self._entries.insert(0, engines[0])
        self.engine: str = [entry.value for entry in engines if not entry.withheld][-1].lower()
        program = self.runners.get(self.runner)
        if self.engine == "script" and program and program.profile and not self.given_runner():
            self.runner = OWN_RUNNER  # a scripted run stays offline
        # Running on another engine instead would not be what the project intends.
        self.untrusted_engine = engines[-1] if engines[-1].withheld else None

    def _runner_of_engine(self, given: list[Entry], defined: str | None) -> list[Entry]:
        """`--engine` without `--runner` selects our own loop, unless it is the program's own engine."""
        engine = next((entry for entry in reversed(given) if entry.key == "engine" and entry.value), None)
        if engine is None or any(entry.key == "runner" and entry.source != KEPT for entry in given):
            return []
        named = [entry for entry in self._entries if entry.key == "runner" and entry.value]
        overrides = named and named[-1] not in self.config.from_files
        wanted = named[-1].value if overrides or (named and not defined) else defined or OWN_RUNNER
        program = self.runners.get(wanted.lower())
        is_other = program is not None and program.engine != engine.value.lower()
        return [Entry("runner", OWN_RUNNER, engine.source)] if is_other else []

    def _engine_of_runner(self, default: Entry) -> Entry:
        """`--runner codex -k KEY` gives that key to Codex's engine, whichever other keys are set."""
        program = self.runners.get(self.runner)
        is_given = any(e.key in ("api_key", "url") and e.engine is None for e in self.config.from_flags)
        if program and program.engine and is_given:
            return Entry("engine", program.engine, f"the runner {self.runner}")
        return default

    def given_runner(self) -> str | None:
        """That of a flag or a raider, which overrides a definition's. A config file's is only a default."""
        given = [entry.value for entry in self.stack("runner") if entry not in self.config.from_files]
        return given[-1] if given else None

    def stack(self, key: str, engine: str | None = None, *, withheld: bool = False) -> list[Entry]:
        """The entries of `key`, highest priority last. Another engine gets only entries that name it."""
        found = [entry for entry in self._entries if entry.key == key and (withheld or not entry.withheld)]
        if engine not in (None, self.engine):
            return [entry for entry in found if entry.engine == engine]
        if self._has_provider and key in ENDPOINT_KEYS:
            found = [entry for entry in found if entry.file is None and entry.engine is None]
        return [entry for entry in found if entry.engine in (None, self.engine)]

    def value(self, key: str) -> Any:
        """Combines the trusted entries of `key` as the table of settings says."""
        stack = self.stack(key)
        if SETTINGS[key].adds_up:
            return tuple(dict.fromkeys(item for entry in stack for item in entry.value))
        return stack[-1].value if stack else SETTINGS[key].default

    def withheld(self) -> list[Entry]:
        return [entry for entry in self._entries if entry.withheld]

    def untrusted(self, key: str, engine: str | None = None) -> Entry | None:
        """The entry that would win if it were trusted. For keys that are unsafe to skip."""
        entries = self.stack(key, engine, withheld=True)
        return entries[-1] if entries and entries[-1].withheld else None

    def untrusted_url(self, engine: str) -> Entry | None:
        """Skipping this URL would send requests meant for it to the engine's default endpoint."""
        return self.untrusted("url", engine)

    def settings(self, warn: Callable[[Problem | str], None]) -> Settings:
        endpoints = {self.engine: self.endpoint(self.engine)}
        for other in (name for name in PROVIDERS if not self.untrusted_url(name)):
            with suppress(ConfigError):  # only an agent that uses this engine needs it to be valid
                endpoints.setdefault(other, self.endpoint(other))
        limits = {key: stack[-1].value for key in Limits.__struct_fields__ if (stack := self.stack(key))}
        return Settings(
            engine=self.engine,
            endpoints=endpoints,
            runner=self.runner,
            runners=self.runners,
            limits=Limits(**limits),
            policy=self.restrictions(),
            journal=self.config.flags.journal,
            skill_dirs=self.skill_paths("dir", warn),
            skill_globs=self.skill_globs(),
            plugins=self.plugins(),
            hook_limits=self.config.hook_limits,
            notifies=bool(self.value("notify")),
            config_urls={
                engine: urls[-1]
                for engine in PROVIDERS
                if (urls := [entry.value for entry in self.stack("url", engine) if entry.file])
            },
            header_names={engine: names for engine in endpoints if (names := self.header_names(engine))},
            **{setting.field: self.value(key) for key, setting in SETTINGS.items() if setting.field},
        )

    def restrictions(self) -> Policy:
        """The part of the policy that says which files may be read. Packs and the catalogue need it first."""
        root = self.config.root

        def rules(key: str) -> tuple[Rule, ...]:
            return tuple(rule for entry in self.stack(key) for rule in origins.rules_of(entry, root))

        folders = dict.fromkeys(
            origins.absolute(folder, origins.project_folder(entry, root))
            for entry in self.stack("permissions.additional_directories")
            for folder in entry.value
        )
        return Policy(
            ask=rules("permissions.ask"), deny=rules("permissions.deny"), directories=tuple(folders)
        )

    def headers(self, engine: str) -> list[Entry]:
        """Lowest priority first. A `--provider` endpoint gets none from the engine's variables."""
        uses_provider = self._has_provider and engine == self.engine
        found = {} if uses_provider else variable_headers(engine, self.variables)
        from_variables = [Entry("headers", value, f"env {name}") for name, value in found.items()]
        return [*from_variables, *self.stack("headers", engine)]

    def header_names(self, engine: str) -> tuple[str, ...]:
        with suppress(ConfigError):  # a bad variable matters only to an agent on that engine
            return tuple(name for name, _ in merge_headers(entry.value for entry in self.headers(engine)))
        return ()

    def plugins(self) -> tuple[PluginSpec, ...]:
        """A plugin listed twice keeps its first position, and its options unless new ones are given."""
        specs: dict[str, PluginSpec] = {}
        for entry in self.stack("plugins"):
            for spec in entry.value:
                options = spec.options or specs.get(spec.name, spec).options
                specs[spec.name] = PluginSpec(spec.name, options, local=entry.from_project or not entry.file)
        return tuple(specs.values())

    def packs(self, choice: PackChoice) -> Packs:
        """An unknown pack in `detect` or `no_detect` is only a warning, since it changes nothing."""
        root = self.config.root
        packs = select_packs(
            root, Path.home(), self.variables, choice, read_rule_check(root, self.restrictions())
        )
        known = [state.name for state in packs.report]
        unknown = (
            Problem(entry.file or root, entry.line, unknown_pack(name, entry.key, known))
            for entry in (*self.stack("detect"), *self.stack("no_detect"))
            for name in entry.names
            if name not in known
        )
        return replace(packs, warnings=(*packs.warnings, *unknown))

    def pack_choice(self, added: Sequence[str] = ()) -> PackChoice:
        flags = self.config.flags
        flagged = [entry.value for entry in self.stack("packs") if entry.file is None]
        configured = [entry.value for entry in self.stack("packs") if entry.file]
        detect = self.stack("detect")
        switches = [e.value for e in detect if isinstance(e.value, bool) and e.source not in _DETECT_FLAGS]
        rules = {name: rule for e in detect if isinstance(e.value, dict) for name, rule in e.value.items()}
        return PackChoice(
            flagged=flagged[-1] if flagged else (),
            configured=() if flagged else configured[-1] if configured else None,
            added=tuple(added),
            disabled=tuple(flags.given.get("no_packs", ())),
            detect=flags.given.get("detect"),
            detect_configured=switches[-1] if switches else True,
            no_detect=self.value("no_detect"),
            rules={name: rule for name, rule in rules.items() if rule is not True},
            bare=flags.bare,
        )

    def skill_paths(self, kind: str, warn: Callable[[Problem | str], None]) -> tuple[str, ...]:
        """The skill sources of one type, highest priority first, because the first skill of a name wins."""
        paths: list[str] = []
        for entry, source, path in self._skill_sources(kind):
            if (os.path.isfile if kind == "file" else os.path.isdir)(path):
                paths.append(path)
            elif not source.optional:
                message = f"skills: there is no {'file' if kind == 'file' else 'folder'} {path}"
                warn(Problem(entry.file, entry.line, message) if entry.file else f"-o {message}")
        return tuple(dict.fromkeys(paths))

    def skill_globs(self) -> dict[str, tuple[str, ...]]:
        """A folder that is also listed without a glob is loaded whole."""
        globs = defaultdict[str, list[str]](list)
        for _, source, path in self._skill_sources("dir"):
            globs[path].append(source.glob)
        return {path: tuple(found) for path, found in globs.items() if all(found)}

    def _skill_sources(self, kind: str) -> Iterator[tuple[Entry, SkillSource, str]]:
        for entry in reversed(self.stack("skills")):
            for source in entry.value:
                if source.type == kind:  # a keyword's path is in the workspace, even when a flag gives it
                    start = self.config.root if source.optional else ""
                    yield entry, source, self._path(entry, os.path.join(start, source.path))

    def key_command(self) -> Entry | None:
        """The `api_key_command` to run. A configured key or token makes it unnecessary."""
        variable, added = PROVIDERS[self.engine].key_variable, added_variables(self.config, {})
        if variable is None or added.get(variable) or self.value("api_key"):
            return None
        return self.stack("api_key_command")[-1] if self.value("api_key_command") else None

    def endpoint(self, engine: str, *, takes_given_model: bool = True) -> Endpoint:
        winners = {key: stack[-1] for key in ENGINE_OPTIONS if (stack := self.stack(key, engine))}
        if not takes_given_model:
            winners.pop("model", None)
            if configured := [entry for entry in self.stack("model", engine) if entry.file]:
                winners["model"] = configured[-1]
        options = {key: entry.value for key, entry in winners.items()}
        if options.get("rules_file"):
            options["rules_file"] = self._path(winners["rules_file"], options["rules_file"])
        endpoint = resolve_endpoint(engine, options, self.variables)
        lists, ids = self.stack("allowed_models", engine), self.stack("model_ids", engine)
        return with_models(endpoint, self.config, options.get("model", ""), lists, ids)

    def _path(self, entry: Entry, path: str) -> str:
        if "\0" in path:
            raise ConfigError(f"{entry.source} {entry.key}: a path cannot hold a NUL character")
        start = self.config.root if entry.file else ""
        return require_utf8(entry.key, os.path.realpath(os.path.join(start, os.path.expanduser(path))))
